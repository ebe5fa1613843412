package proxy

import (
	"errors"
	"net/http"

	"dockgate/engine"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

// authenticate tells an unauthenticated caller nothing but that their own certificate has expired, and ends the connection.
func (g *Gateway) authenticate(x *exchange) error {
	caller := x.conn.caller.Load()
	if caller == nil || !x.conn.authenticator.Valid(caller) {
		x.w.Header().Set("Connection", "close")
		return &engine.Error{Status: http.StatusUnauthorized, Message: "Unauthorized" + adviceFor(x.conn.unknown), Cause: x.conn.unknown}
	}
	if err := g.enterSandbox(x); err != nil {
		return err
	}
	if authenticator, ok := x.conn.authenticator.(authn.Screener); ok {
		return authenticator.Screen(x.r)
	}
	return nil
}

// adviceFor is for the holder of a certificate that would count but for its end. The docker CLI prints it.
func adviceFor(unknown error) string {
	expired, ok := errors.AsType[*tls.ExpiredError](unknown)
	if !ok {
		return ""
	}
	when := expired.Holder.Expires.UTC().Format("2006-01-02 15:04 MST")
	if expired.Holder.IsLogin {
		return ": your login expired on " + when + "; to renew it, run: dockgate login"
	}
	return ": your certificate expired on " + when + "; ask an administrator for a new one, by 'dockgate user renew' or 'dockgate invite --again'"
}

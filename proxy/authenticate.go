package proxy

import (
	"net/http"

	"dockgate/engine"
	"dockgate/proxy/authn"
)

// authenticate tells an unauthenticated caller nothing, and ends the connection.
func (g *Gateway) authenticate(x *exchange) error {
	caller := x.conn.caller.Load()
	if caller == nil || !x.conn.authenticator.Valid(caller) {
		x.w.Header().Set("Connection", "close")
		return &engine.Error{Status: http.StatusUnauthorized, Message: "Unauthorized", Cause: x.conn.unknown}
	}
	x.Identity = caller
	if authenticator, ok := x.conn.authenticator.(authn.Screener); ok {
		return authenticator.Screen(x.r)
	}
	return nil
}

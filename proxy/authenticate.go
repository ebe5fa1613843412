package proxy

import (
	"net/http"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/authn"
)

// authenticate tells a stranger nothing, and ends the connection.
func (g *Gateway) authenticate(x *exchange) (err error) {
	caller := x.conn.caller.Load()
	if caller == nil {
		caller, err = x.conn.authenticator.Identify(x.conn.outer)
	}
	if err != nil || !x.conn.authenticator.Valid(caller) {
		x.w.Header().Set("Connection", "close")
		return &engine.Error{Status: http.StatusUnauthorized, Message: "Unauthorized", Cause: err}
	}
	if x.caller = caller; x.conn.caller.Load() == nil {
		g.Workloads.Notice(caller)
	}
	x.ctx = daemon.ForUser(x.ctx, caller.User)
	if authenticator, ok := x.conn.authenticator.(authn.Screener); ok {
		return authenticator.Screen(x.r)
	}
	return nil
}

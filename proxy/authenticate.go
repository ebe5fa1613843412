package proxy

import (
	cryptotls "crypto/tls"
	"net"
	"net/http"

	"dockgate/engine"
	"dockgate/tls"
)

// Authenticator knows who is at the other end of a listener's connections.
type Authenticator interface {
	// Identify is called for a new connection, after any handshake.
	Identify(net.Conn) (*tls.Identity, error)
	// Valid reports whether an identity still holds. It is called for every request, and a few
	// times a second for every open connection.
	Valid(*tls.Identity) bool
}

// screener is an [Authenticator] that also refuses requests for what they look like.
type screener interface{ Screen(*http.Request) error }

// certificates authenticates by client certificate.
type certificates struct{ *tls.Server }

func (c certificates) Identify(conn net.Conn) (*tls.Identity, error) {
	return c.Server.Identify(conn.(*cryptotls.Conn).ConnectionState().PeerCertificates)
}

// authenticate tells a stranger nothing, and ends the connection.
func (g *Gateway) authenticate(x *exchange) (err error) {
	caller := x.conn.caller.Load()
	if caller == nil {
		caller, err = x.conn.door.Identify(x.conn.outer)
	}
	if err != nil || !x.conn.door.Valid(caller) {
		x.w.Header().Set("Connection", "close")
		return &engine.Error{Status: http.StatusUnauthorized, Message: "Unauthorized", Cause: err}
	}
	if x.caller = caller; x.conn.caller.Load() == nil {
		g.Workloads.Notice(caller)
	}
	x.ctx = engine.ForUser(x.ctx, caller.User)
	if door, ok := x.conn.door.(screener); ok {
		return door.Screen(x.r)
	}
	return nil
}

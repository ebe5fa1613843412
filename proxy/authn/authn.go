// Package authn says who is at the other end of a connection: the holder of a client certificate
// ([Certificates]), a Unix account ([Local]), or the one user that a listener is pinned to ([Pin]).
package authn

import (
	cryptotls "crypto/tls"
	"net"
	"net/http"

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

// Screener is an [Authenticator] that also refuses requests for what they look like.
type Screener interface{ Screen(*http.Request) error }

// Certificates is the [Authenticator] of a TLS listener.
type Certificates struct{ *tls.Server }

// Identify implements [Authenticator] for a connection whose handshake is done.
func (c Certificates) Identify(conn net.Conn) (*tls.Identity, error) {
	return c.Server.Identify(conn.(*cryptotls.Conn).ConnectionState().PeerCertificates)
}

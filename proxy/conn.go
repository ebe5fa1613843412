package proxy

import (
	cryptotls "crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"dockgate/internal/budget"
	"dockgate/internal/http1"
	"dockgate/internal/socket"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

const (
	// connectionMemory is what a connection takes with one small request or idle stream on it:
	// goroutines, TLS, buffers, and a connection to the daemon.
	connectionMemory = 64 << 10
	// fastConnections is how many of a user's connections may have the kernel queue as much as it likes.
	fastConnections = 16
	// tlsInput is the most that TLS may read for its handshake, or for one record of data after it.
	// It would otherwise gather 256 KiB of a handshake message, at any time.
	tlsInput = 32 << 10
)

var errTLSInput = errors.New("the TLS message is too large")

// conn is a client's socket, below any TLS.
type conn struct {
	*socket.Conn
	secure        *cryptotls.Conn // nil without TLS
	http          *http1.Conn
	server        *Server
	authenticator authn.Authenticator // nil if the listener serves anybody
	accepted      time.Time
	closed        chan struct{}
	// endless is set while the connection carries a stream that only its client would end.
	endless atomic.Bool
	// atLogin is set once its last call, one for logins, is served. That call checks the caller itself,
	// and a logout must outlast the revocation that it makes.
	atLogin atomic.Bool
	// standing is set while the connection carries a stream that rests on a right.
	standing atomic.Pointer[standing]

	// entered is the caller in the sandbox that a request has named.
	entered atomic.Pointer[tls.Identity]
	// address is set until the connection has an account. It is guarded by Server.mu.
	address *address
	// handshake is set while the TLS handshake takes turns with those of other connections.
	handshake *handshake
	tlsRead   int // towards tlsInput

	// These are set before the first request: the caller or why there is none, and the account or why there is none.
	caller  atomic.Pointer[tls.Identity]
	unknown error
	account *account
	noRoom  error
	ledger  budget.Ledger
}

func (s *Server) newConn(accepted net.Conn, authenticator authn.Authenticator, secure *cryptotls.Config) (*conn, error) {
	raw, err := socket.New(accepted)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, server: s, authenticator: authenticator, accepted: time.Now(), closed: make(chan struct{})}
	if secure == nil {
		c.http = http1.NewConn(c, &s.http)
	} else {
		c.secure = cryptotls.Server(c, secure)
		c.http = http1.NewConn(secureConn{c.secure, c}, &s.http)
	}
	c.http.Owner = c.identify
	return c, nil
}

// secureConn is TLS over a conn.
type secureConn struct {
	*cryptotls.Conn
	raw *conn
}

func (s secureConn) Read(p []byte) (int, error) {
	s.raw.tlsRead = 0
	return s.Conn.Read(p)
}

func (s secureConn) Handshake() error {
	defer s.raw.handshake.pause()
	return s.Conn.Handshake()
}

func (c *conn) Read(p []byte) (int, error) {
	if c.secure == nil {
		return c.Conn.Read(p)
	}
	c.handshake.pause()
	if c.tlsRead >= tlsInput {
		return 0, errTLSInput
	}
	n, err := c.Conn.Read(p)
	c.tlsRead += n
	if err == nil && !c.handshake.resume(c.closed) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.handshake.pause()
	return c.Conn.Write(p)
}

// identify finds the caller of a new connection, and counts the connection against them. It returns
// the connection's ledger, or nil if the first request is to be refused.
func (c *conn) identify() *budget.Ledger {
	if c.authenticator == nil {
		return nil
	}
	caller, err := c.findCaller()
	if err != nil {
		c.unknown = err
		return nil
	}
	c.caller.Store(caller)
	if !c.authenticator.Valid(caller) {
		c.noRoom = net.ErrClosed
		return nil
	}
	c.server.gateway.Workloads.Notice(caller)
	c.noRoom = c.moveTo(c.server.accountOf(caller.User), caller.User)
	if c.noRoom != nil {
		return nil
	}
	c.Ledger = &c.ledger
	return c.Ledger
}

func (c *conn) findCaller() (*tls.Identity, error) {
	if c.secure == nil {
		return c.authenticator.Identify(c)
	}
	handshake := c.handshake // verifying the certificates is its last step
	c.handshake = nil
	if !handshake.resume(c.closed) {
		return nil, net.ErrClosed
	}
	defer handshake.pause()
	return c.authenticator.Identify(c.secure)
}

// moveTo moves the connection from the unauthenticated ones to its user's account, if there is room.
func (c *conn) moveTo(owner *account, user string) error {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.conns[c]; !open {
		return net.ErrClosed
	}
	if limit := s.gateway.Limits.Connections; owner.connections >= limit {
		return tooMany(user, limit, "open connections")
	}
	c.ledger.Open(owner.budget)
	memory := c.ledger.Reservation(budget.Memory, "a connection")
	if err := memory.TryResize(connectionMemory); err != nil {
		return err
	}
	s.unauthenticated.remove(c)
	c.account = owner
	owner.connections++
	if owner.connections > fastConnections {
		c.LimitUnsent()
	}
	return nil
}

// revoked reports whether the connection's user has been shut out since it was opened. The caller holds Server.mu.
func (c *conn) revoked() bool {
	return c.account != nil && !c.atLogin.Load() && !c.authenticator.Valid(c.caller.Load())
}

func (c *conn) Close() error {
	s := c.server
	s.mu.Lock()
	if _, open := s.conns[c]; open {
		delete(s.conns, c)
		close(c.closed)
		c.ledger.Close()
		if c.account == nil {
			s.unauthenticated.remove(c)
		} else {
			c.account.connections--
		}
	}
	s.mu.Unlock()
	return c.Conn.Close()
}

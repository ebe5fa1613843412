package proxy

import (
	cryptotls "crypto/tls"
	"net"
	"sync/atomic"

	"dockgate/internal/http1"
	"dockgate/internal/socket"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

// conn is a client's socket, below any TLS.
type conn struct {
	*socket.Conn
	outer         net.Conn // what HTTP is spoken on: conn itself, or TLS over it
	http          *http1.Conn
	server        *Server
	authenticator authn.Authenticator
	address       string // what strangers are counted by

	// caller and account are set by the first request that authenticates.
	caller  atomic.Pointer[tls.Identity]
	account *account
}

func (s *Server) newConn(accepted net.Conn, authenticator authn.Authenticator, secure *cryptotls.Config) (c *conn, err error) {
	c = &conn{server: s, authenticator: authenticator, address: accepted.LocalAddr().String()}
	if remote, ok := accepted.RemoteAddr().(*net.TCPAddr); ok {
		c.address = string(remote.IP)
	}
	if c.outer = c; secure != nil {
		c.outer = cryptotls.Server(c, secure)
	}
	c.http = http1.NewConn(c.outer, &s.http)
	if c.Conn, err = socket.New(accepted); err != nil {
		return nil, err
	}
	if _, local := accepted.(*net.UnixConn); local {
		// Silent connections then crowd out only their own user, however many sockets they use.
		if caller, err := authenticator.Identify(c); err == nil {
			c.address = "user " + caller.User
		}
	}
	return c, nil
}

func (c *conn) revoked() bool {
	caller := c.caller.Load()
	return caller != nil && !c.authenticator.Valid(caller)
}

func (s *Server) admitStranger(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.strangers[c.address] >= s.gateway.Limits.Strangers {
		return false
	}
	s.strangers[c.address]++
	s.conns[c] = struct{}{}
	return true
}

func (s *Server) dropStranger(c *conn) {
	if s.strangers[c.address]--; s.strangers[c.address] == 0 {
		delete(s.strangers, c.address)
	}
}

// claim moves the connection from the strangers to its caller's account, if there is room.
func (c *conn) claim(caller *tls.Identity, owner *account) bool {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.conns[c]; !open || !owner.connections.TryAcquire(1) {
		return false
	}
	s.dropStranger(c)
	c.account = owner
	c.caller.Store(caller)
	return true
}

func (c *conn) Close() error {
	s := c.server
	s.mu.Lock()
	if _, open := s.conns[c]; open && c.account == nil {
		s.dropStranger(c)
	} else if open {
		c.account.connections.Release(1)
	}
	delete(s.conns, c)
	s.mu.Unlock()
	return c.Conn.Close()
}

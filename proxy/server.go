package proxy

import (
	"context"
	cryptotls "crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"dockgate/tls"
)

// sweepEvery is how often open connections are checked for a caller who was revoked or has expired.
const sweepEvery = 250 * time.Millisecond

// Server accepts connections for a gateway, on any number of listeners.
type Server struct {
	http   http.Server
	limits Limits

	mu        sync.Mutex
	conns     map[*conn]struct{}
	strangers map[string]int // connections not yet authenticated, by address
}

// NewServer makes a server with no listeners.
func NewServer(g *Gateway) *Server {
	return &Server{
		limits:    g.Limits,
		conns:     map[*conn]struct{}{},
		strangers: map[string]int{},
		http: http.Server{
			Handler:           http.HandlerFunc(g.handle),
			ConnContext:       withConn,
			ReadHeaderTimeout: g.Limits.Header,
			IdleTimeout:       g.Limits.Idle,
			MaxHeaderBytes:    g.Limits.HeaderBytes,
			ErrorLog:          slog.NewLogLogger(g.log.Handler(), slog.LevelInfo),

			DisableGeneralOptionsHandler: true,
			TLSNextProto:                 map[string]func(*http.Server, *cryptotls.Conn, http.Handler){},
		},
	}
}

// ServeTLS serves callers who present a certificate, until the listener is closed or the server stops.
func (s *Server) ServeTLS(l net.Listener, pki *tls.Server) error {
	return s.serve(&listener{Listener: l, server: s, door: certificates{pki}, tls: pki.Config()})
}

// Serve is [Server.ServeTLS] without TLS, for callers whom door identifies.
func (s *Server) Serve(l net.Listener, door Authenticator) error {
	return s.serve(&listener{Listener: l, server: s, door: door})
}

func (s *Server) serve(l *listener) error {
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// Run ends the connections of callers who are no longer valid. When ctx ends it stops accepting,
// lets open requests and streams finish for up to Limits.Drain, closes the rest and returns.
func (s *Server) Run(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-tick.C:
			s.closeIf(invalid)
		case <-ctx.Done():
		}
	}
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.limits.Drain)
	defer cancel()
	go s.http.Shutdown(deadline) //nolint:errcheck // It knows nothing of hijacked connections, so the loop below decides.
	for tick.Reset(sweepEvery / 25); s.closeIf(invalid) > 0 && deadline.Err() == nil; {
		<-tick.C
	}
	_ = s.http.Close() // reports only listeners that were closed already
	s.closeIf(func(*conn) bool { return true })
}

func invalid(c *conn) bool {
	caller := c.caller.Load()
	return caller != nil && !c.door.Valid(caller)
}

// closeIf closes the chosen connections, and returns how many others are open.
func (s *Server) closeIf(chosen func(*conn) bool) (open int) {
	var doomed []*conn
	s.mu.Lock()
	for c := range s.conns {
		if chosen(c) {
			doomed = append(doomed, c)
		}
	}
	open = len(s.conns) - len(doomed)
	s.mu.Unlock()
	for _, c := range doomed {
		_ = c.Close() // its own goroutine may have been first
	}
	return open
}

type listener struct {
	net.Listener
	server *Server
	door   Authenticator
	tls    *cryptotls.Config
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: socket, server: l.server, door: l.door, address: l.Addr().String()}
		if remote, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
			c.address = string(remote.IP)
		}
		if c.outer = c; l.tls != nil {
			c.outer = cryptotls.Server(c, l.tls)
		}
		if l.server.admitStranger(c) {
			return c.outer, nil
		}
		_ = socket.Close() // nothing was sent
	}
}

func (s *Server) admitStranger(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.strangers[c.address] >= s.limits.Strangers {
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
	if _, open := s.conns[c]; !open || !tryTake(owner.connections) {
		return false
	}
	s.dropStranger(c)
	c.account = owner
	c.caller.Store(caller)
	return true
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.conns[c]; !open {
		return
	}
	delete(s.conns, c)
	if c.account == nil {
		s.dropStranger(c)
	} else {
		<-c.account.connections
	}
}

package proxy

import (
	"context"
	cryptotls "crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"time"

	"dockgate/internal/budget"
	"dockgate/internal/http1"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

const (
	// sweepEvery is how often open connections are checked for a caller who was revoked or has expired.
	sweepEvery = 250 * time.Millisecond
	// acceptPause comes after a failure to accept.
	acceptPause = 100 * time.Millisecond
	// anonymousReply is the time that an anonymous caller has to read a reply.
	anonymousReply = 30 * time.Second
)

// Server accepts connections for a gateway, on any number of TCP and unix listeners.
type Server struct {
	gateway    *Gateway
	http       http1.Options
	pool       budget.Pool
	accounts   sync.Map      // of *account, by user
	handshakes chan struct{} // holds a token for each that is computing
	listeners  listeners

	mu              sync.Mutex
	conns           map[*conn]struct{}
	unauthenticated unauthenticated
}

// NewServer makes a server with no listeners. The gateway's limits must not change afterwards.
func NewServer(g *Gateway) *Server {
	return &Server{
		gateway:         g,
		http:            http1.Options{Header: g.Limits.Header, Idle: g.Limits.Idle, HeaderBytes: g.Limits.HeaderBytes, Log: g.log},
		pool:            budget.Pool{Memory: g.Limits.Memory, Wait: g.Limits.Wait, Queue: g.Limits.Queue},
		handshakes:      make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		conns:           map[*conn]struct{}{},
		unauthenticated: unauthenticated{addresses: map[netip.Prefix]*address{}},
	}
}

// ServeTLS serves callers who present a certificate, until the listener is closed or the server stops.
func (s *Server) ServeTLS(l net.Listener, pki *tls.Server) error {
	return s.serve(l, authn.Certificates{Server: pki}, pki.Config(), s.gateway.handle)
}

// Serve is [Server.ServeTLS] without TLS, for callers whom authenticator identifies.
func (s *Server) Serve(l net.Listener, authenticator authn.Authenticator) error {
	return s.serve(l, authenticator, nil, s.gateway.handle)
}

// ServeAnonymous passes anybody's requests to handler, within the limits of unauthenticated connections.
func (s *Server) ServeAnonymous(l net.Listener, handler http.Handler) error {
	return s.serve(l, nil, nil, func(c *conn, w http.ResponseWriter, r *http.Request) {
		_ = c.SetWriteDeadline(time.Now().Add(anonymousReply)) // fails only on a closed connection
		handler.ServeHTTP(w, r)
	})
}

type connHandler func(*conn, http.ResponseWriter, *http.Request)

func (s *Server) serve(l net.Listener, authenticator authn.Authenticator, secure *cryptotls.Config, handle connHandler) error {
	s.listeners.add(l)
	defer s.listeners.remove(l)
	for {
		c, err := s.accept(l, authenticator, secure)
		switch {
		case err == nil:
			go c.http.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(c, w, r) }))
		case errors.Is(err, net.ErrClosed):
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded): // the listeners are being paused
		default: // such as too many open files, which passes
			s.gateway.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

// accept returns the next connection, which is then among the server's.
func (s *Server) accept(l net.Listener, authenticator authn.Authenticator, secure *cryptotls.Config) (*conn, error) {
	s.listeners.accepting.RLock()
	defer s.listeners.accepting.RUnlock()
	accepted, err := l.Accept()
	if err != nil {
		return nil, err
	}
	c, err := s.newConn(accepted, authenticator, secure)
	if err != nil {
		return nil, errors.Join(err, accepted.Close())
	}
	s.mu.Lock()
	s.conns[c] = struct{}{}
	s.unauthenticated.add(c)
	if secure != nil {
		c.handshake = &handshake{address: c.address.computing, all: s.handshakes}
	}
	surplus := s.unauthenticated.surplus(s.gateway.Limits.Unauthenticated)
	s.mu.Unlock()
	if surplus != nil {
		_ = surplus.Close() // its own goroutine may have been first
	}
	return c, nil
}

// Run ends the connections of callers who are no longer valid, and the streams that the policy no longer
// allows. When ctx ends, it lets open requests finish, closes the listeners and all connections, and returns.
func (s *Server) Run(ctx context.Context) {
	go s.endWithdrawn(ctx)
	for tick := time.Tick(sweepEvery); ctx.Err() == nil; {
		select {
		case <-tick:
			s.closeIf((*conn).revoked)
		case <-ctx.Done():
		}
	}
	s.drain()
}

// find returns the connections that pass a test, which runs under s.mu.
func (s *Server) find(passes func(*conn) bool) (found []*conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if passes(c) {
			found = append(found, c)
		}
	}
	return found
}

func (s *Server) closeIf(chosen func(*conn) bool) {
	for _, c := range s.find(chosen) {
		_ = c.Close() // its own goroutine may have been first
	}
}

package proxy

import (
	"context"
	cryptotls "crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"dockgate/internal/http1"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

const (
	// sweepEvery is how often open connections are checked for a caller who was revoked or has expired.
	sweepEvery = 250 * time.Millisecond
	// shortPause comes between checks while draining, and after a failure to accept.
	shortPause = 10 * time.Millisecond
)

// Server accepts connections for a gateway, on any number of listeners.
type Server struct {
	gateway *Gateway
	http    http1.Options
	// accepting ends when the server begins to stop.
	accepting     context.Context
	stopAccepting context.CancelFunc

	mu        sync.Mutex
	conns     map[*conn]struct{}
	strangers map[string]int // connections not yet authenticated, by address
}

// NewServer makes a server with no listeners.
func NewServer(g *Gateway) *Server {
	s := &Server{
		gateway:   g,
		http:      http1.Options{Header: g.Limits.Header, Idle: g.Limits.Idle, HeaderBytes: g.Limits.HeaderBytes, Log: g.log},
		conns:     map[*conn]struct{}{},
		strangers: map[string]int{},
	}
	s.accepting, s.stopAccepting = context.WithCancel(context.Background())
	return s
}

// ServeTLS serves callers who present a certificate, until the listener is closed or the server stops.
func (s *Server) ServeTLS(l net.Listener, pki *tls.Server) error {
	return s.serve(l, authn.Certificates{Server: pki}, pki.Config())
}

// Serve is [Server.ServeTLS] without TLS, for callers whom authenticator identifies.
func (s *Server) Serve(l net.Listener, authenticator authn.Authenticator) error {
	return s.serve(l, authenticator, nil)
}

func (s *Server) serve(l net.Listener, authenticator authn.Authenticator, secure *cryptotls.Config) error {
	defer context.AfterFunc(s.accepting, func() { _ = l.Close() })() // Accept reports it
	for {
		accepted, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil { // such as too many open files, which passes
			s.gateway.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(10 * shortPause)
			continue
		}
		c, err := s.newConn(accepted, authenticator, secure)
		if err != nil {
			return errors.Join(err, accepted.Close())
		}
		if !s.admitStranger(c) {
			_ = accepted.Close() // nothing was sent
			continue
		}
		go c.http.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.gateway.handle(c, w, r) }))
	}
}

// Run ends the connections of callers who are no longer valid. When ctx ends it stops accepting,
// lets open requests and streams finish for up to Limits.Drain, closes the rest and returns.
func (s *Server) Run(ctx context.Context) {
	for tick := time.Tick(sweepEvery); ctx.Err() == nil; {
		select {
		case <-tick:
			s.closeIf((*conn).revoked)
		case <-ctx.Done():
		}
	}
	s.stopAccepting()
	deadline := time.Now().Add(s.gateway.Limits.Drain)
	for s.closeIf(func(c *conn) bool { return !c.http.Busy() || c.revoked() || time.Now().After(deadline) }) > 0 {
		time.Sleep(shortPause)
	}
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

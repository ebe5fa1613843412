package workload

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"dockgate/internal/socket"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

// workload is one container's socket, and its [authn.Authenticator].
type workload struct {
	all      *Workloads
	id, user string
	seen     time.Time // when a container last had it; only the sweep changes it
	state    atomic.Pointer[state]

	mu       sync.Mutex // guards listener, and changes of state
	listener *net.UnixListener
}

// state is a record that is in force.
type state struct {
	record
	chain []*x509.Certificate
	lease *authn.Lease
}

func (s *state) container() string { return cmp.Or(s.Container, "unknown") }

// isOf reports whether the socket gives the caller nothing new.
func (s *state) isOf(caller *tls.Identity) bool {
	if !s.Within(caller.Bounds) {
		return false
	}
	if id, err := s.lease.Current(); err == nil {
		return id.Same(caller) // an account's groups may have changed since
	}
	return s.identity().Same(caller)
}

func (s *workload) become(r record) error {
	chain, chainErr := x509.ParseCertificates(r.Certificates)
	first, err := x509.ParseCertificates(r.First)
	if err := errors.Join(chainErr, err); err != nil {
		return err
	}
	users := s.all.Users
	s.state.Store(&state{r, chain, authn.NewLease(users.PKI, func() (*tls.Identity, error) {
		if r.Revoked || s.ended() {
			return nil, tls.ErrRevoked
		}
		if len(first) > 0 {
			if _, err := users.PKI.Resume(first); errors.Is(err, tls.ErrRevoked) {
				return nil, err
			}
		}
		if len(chain) > 0 {
			return users.PKI.Resume(chain)
		}
		return users.ByName(r.User)
	})})
	return nil
}

// amend stores what change makes of the record, and puts it in force.
func (s *workload) amend(change func(*record)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.state.Load().record
	r.Revoked = r.Revoked || s.ended() // another process may have marked the file
	change(&r)
	if err := s.all.writeRecord(s.id, r); err != nil {
		return err
	}
	return s.become(r)
}

// listen makes a socket that any process which can reach it may use: the root keeps others out.
func (s *workload) listen() error {
	folder := s.all.folder(s.id)
	if err := errors.Join(os.MkdirAll(folder, 0o755), os.Chmod(folder, 0o755)); err != nil {
		return err
	}
	listener, err := socket.Listen(filepath.Join(folder, socketName), 0o666)
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // a container that mounts the file can start only while it exists
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = listener
	go func() {
		if err := s.all.Serve(listener, s); err != nil {
			slog.Error("a container's socket failed", "socket", s.id, "error", err)
		}
	}()
	return nil
}

func (s *workload) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		_ = s.listener.Close() // the server may have been first
	}
}

// Identify implements [authn.Authenticator].
func (s *workload) Identify(net.Conn) (*tls.Identity, error) {
	state := s.state.Load()
	id, err := state.lease.Current()
	if err != nil {
		return nil, fmt.Errorf("the socket of container %.12s: %w", state.container(), err)
	}
	return id.Bounded(state.Bounds, state.container()), nil
}

// Valid implements [authn.Authenticator].
func (s *workload) Valid(id *tls.Identity) bool { return s.state.Load().lease.Valid(id) }

package sockets

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/moby/sys/atomicwriter"

	"dockgate/tls"
)

const recordSuffix = ".json"

// owner is whom a socket acts as. The claims only say who counts as the same user: the socket's
// rights come from verifying the certificate again, or from looking the name up.
type owner struct {
	tls.Claims
	Certificates []byte `json:"certificates,omitempty"` // DER, leaf first; never a key
	// First is the chain that made the container, once the socket has moved to a later one.
	// Revoking it still ends the socket, as whoever stole it could have made the container.
	First []byte `json:"first,omitempty"`
	// Revoked outlasts a revocation list, which drops a certificate that has expired.
	Revoked bool `json:"revoked,omitempty"`
}

func ownerOf(id *tls.Identity) owner {
	o := owner{Claims: tls.Claims{User: id.User, Groups: id.Groups, Namespace: id.Namespace}}
	for _, certificate := range id.Chain {
		o.Certificates = append(o.Certificates, certificate.Raw...)
	}
	return o
}

func (o owner) identity() *tls.Identity {
	return &tls.Identity{User: o.User, Groups: o.Groups, Namespace: o.Namespace}
}

// record is all that a restart needs to know of one socket.
type record struct {
	owner
	// Targets are the paths in the container that lead to the socket.
	Targets []string `json:"targets"`
	// Container is the ID of the container, once the daemon has made it.
	Container string `json:"container,omitempty"`
}

func (w *Workloads) recordPath(id string) string { return filepath.Join(w.Records, id+recordSuffix) }

func (w *Workloads) readRecord(id string) (*record, error) {
	data, err := os.ReadFile(w.recordPath(id))
	if err != nil {
		return nil, err
	}
	r := &record{}
	if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("%s: %w", w.recordPath(id), err)
	}
	return r, nil
}

func (w *Workloads) writeRecord(id string, r *record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(w.recordPath(id), append(data, '\n'), 0o600)
}

func (w *Workloads) update(s *workload, r *record) error {
	if err := w.writeRecord(s.id, r); err != nil {
		return err
	}
	return s.become(r, w.Users)
}

// workload is one container's socket, and its [Door].
type workload struct {
	id, user string
	listener *net.UnixListener
	seen     time.Time // when a container last had it; only the sweep changes it
	state    atomic.Pointer[state]
}

// state is a record that is in force.
type state struct {
	*record
	chain []*x509.Certificate
	lease *lease
}

func (s *state) container() string { return cmp.Or(s.Container, "unknown") }

func (s *workload) become(r *record, users *Users) error {
	chain, err := x509.ParseCertificates(r.Certificates)
	if err != nil {
		return err
	}
	first, err := x509.ParseCertificates(r.First)
	if err != nil {
		return err
	}
	resolve := func() (*tls.Identity, error) {
		if r.Revoked {
			return nil, tls.ErrRevoked
		}
		if len(first) > 0 {
			if _, err := users.PKI.Resume(first); errors.Is(err, tls.ErrRevoked) {
				return nil, err
			}
		}
		return users.resolve(r.User, chain)
	}
	s.state.Store(&state{r, chain, &lease{pki: users.PKI, resolve: resolve}})
	return nil
}

// Identify implements [Door].
func (s *workload) Identify(conn net.Conn) (*tls.Identity, error) {
	state := s.state.Load()
	container := state.container()
	id, err := state.lease.Identify(conn)
	if err != nil {
		return nil, fmt.Errorf("the socket of container %.12s: %w", container, err)
	}
	return &tls.Identity{User: id.User, Groups: id.Groups, Namespace: id.Namespace, Serial: id.Serial, Expires: id.Expires, Chain: id.Chain, Container: container}, nil
}

// Valid implements [Door].
func (s *workload) Valid(id *tls.Identity) bool { return s.state.Load().lease.Valid(id) }

// isOf reports whether the socket gives the caller nothing new.
func (s *state) isOf(caller *tls.Identity) bool {
	if id, err := s.lease.Identify(nil); err == nil {
		return id.Same(caller) // an account's groups may have changed since
	}
	return s.identity().Same(caller)
}

func sortedSet(paths []string) []string { return slices.Compact(slices.Sorted(slices.Values(paths))) }

package workload

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"

	"dockgate/engine"
	"dockgate/tls"
)

// Notice moves a user's sockets to a later certificate of an outside CA, as being shown one is
// all that the gateway learns of such a renewal. w may be nil.
func (w *Workloads) Notice(caller *tls.Identity) {
	if w == nil || len(caller.Chain) == 0 || caller.Container != "" || w.Users.PKI.IsBuiltIn(caller) {
		return
	}
	for _, s := range w.of(caller.User) {
		if !s.state.Load().renewedBy(caller) {
			continue
		}
		if err := s.amend(func(r *record) {
			if r.First == nil {
				r.First = r.Certificates
			}
			r.Certificates = ownerOf(caller).Certificates
		}); err != nil {
			slog.Warn("cannot move a socket to a renewed certificate", "socket", s.id, "error", err)
		}
	}
}

// renewedBy reports whether the caller's certificate is a later one from the same CA with the
// same claims, and the socket's was not revoked.
func (s *state) renewedBy(caller *tls.Identity) bool {
	if len(s.chain) == 0 || !caller.Chain[0].NotAfter.After(s.chain[0].NotAfter) ||
		!bytes.Equal(caller.Chain[0].RawIssuer, s.chain[0].RawIssuer) || !s.identity().Same(caller) {
		return false
	}
	_, err := s.lease.Current()
	return err == nil || errors.Is(err, tls.ErrExpired)
}

// ownerFor is whom the caller's new socket acts as. One that is made through another socket ends
// with the same first certificate.
func (w *Workloads) ownerFor(caller *tls.Identity) (owner, error) {
	o := ownerOf(caller)
	if caller.Container == "" {
		return o, nil
	}
	for _, s := range w.of(caller.User) {
		if parent := s.state.Load(); parent.container() == caller.Container {
			o.First = parent.First
			return o, nil
		}
	}
	return o, engine.Errorf(http.StatusForbidden, "forbidden: the socket of container %.12s has been removed", caller.Container)
}

// recordRevocations keeps a renewal from reviving a socket whose certificate was revoked.
func (w *Workloads) recordRevocations() {
	for _, s := range w.list() {
		old := s.state.Load()
		if _, err := old.lease.Current(); old.Revoked || !errors.Is(err, tls.ErrRevoked) {
			continue
		}
		if err := s.amend(func(r *record) { r.Revoked = true }); err != nil {
			slog.Warn("cannot record that a socket's certificate was revoked", "socket", s.id, "error", err)
		} else {
			slog.Info("a container's socket ends for good, as its certificate was revoked", "user", s.user, "container", old.container())
		}
	}
}

package tls

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"dockgate/authz"
)

// ErrExpired says that a certificate would count but for its end.
var ErrExpired = errors.New("it has expired, and has not been renewed")

// Generation is a value that changes with every reload. Until then, and until they expire, the
// answers of [Server.Resume] and [Server.Named] hold.
func (s *Server) Generation() any { return s.latest() }

// Resume is [Server.Identify] for a certificate that was presented some time ago. One that has
// expired lives on in its renewals by the built-in CA, unless it or one of them was revoked.
// One from a login lives on while any of the user's logins with the same claims is vouched for.
func (s *Server) Resume(chain []*x509.Certificate) (id *Identity, err error) {
	leaf := chain[0]
	id, err = s.trust.Load().holder(chain)
	if err != nil || !id.expired() {
		return id, err
	}
	if err := s.followRenewals(id); err != nil {
		return nil, fmt.Errorf("certificate %s of %.80q: %w", serialOf(leaf), leaf.Subject.CommonName, err)
	}
	return id, nil
}

func (s *Server) followRenewals(id *Identity) error {
	if !s.IsBuiltIn(id) {
		return ErrExpired
	}
	records, err := s.options.Authority.RecordsOf(id.User)
	if err != nil {
		return err
	}
	for _, r := range records { // oldest first
		if id.IsLogin && r.stands(id) && r.vouchedUntil().After(id.Expires) {
			id.Expires = r.vouchedUntil()
		}
		if r.Replaces != id.Serial || !id.expired() {
			continue
		}
		if r.Revoked {
			return fmt.Errorf("its renewal %s has been revoked", r.Serial)
		}
		id.Serial = r.Serial
		id.Expires = r.Expires
	}
	if id.expired() {
		return ErrExpired
	}
	return nil
}

// IsBuiltIn reports whether the built-in CA issued the certificate of id, which must have one.
func (s *Server) IsBuiltIn(id *Identity) bool { return s.trust.Load().isBuiltIn(id) }

// CheckName refuses a name that only the system itself, a local account or nobody can have.
func CheckName(user, lookupUser string) error {
	if strings.HasPrefix(user, "system:") {
		return fmt.Errorf(`%q: names that start with "system:" are reserved`, user)
	}
	return Claims{User: user}.check(lookupUser)
}

// Named is a user who presents no certificate. If the built-in CA knows the name, the user has
// the groups and namespace of their current certificates, and ends with those. Any other name
// has no groups and no end.
func (s *Server) Named(user string) (id *Identity, err error) {
	records, err := s.options.Authority.RecordsOf(user)
	if err != nil {
		return nil, err
	}
	// A revocation that was seen outlasts its file.
	known := s.trust.Load()
	if len(records) == 0 && !known.revokedUsers[user] && known.cutoffs[user].IsZero() {
		return &Identity{User: user, Groups: []string{authz.Authenticated}}, nil
	}
	for _, r := range records {
		if !r.Current() || known.revoked[r.Serial] {
			continue
		}
		if r.Damage != nil {
			return nil, r.Damage
		}
		if time.Now().After(r.Expires) {
			continue
		}
		next := &Identity{User: user, Groups: r.AsUser().Groups, Namespace: r.Namespace, Serial: r.Serial, Expires: r.Expires}
		if id != nil && !id.Same(next) {
			return nil, fmt.Errorf("the certificates of %q differ in their groups or namespace", user)
		}
		id = next
	}
	if id == nil {
		return nil, fmt.Errorf("every certificate of %q has been revoked or has expired", user)
	}
	return id, nil
}

// Same reports whether the policy cannot tell two identities apart.
func (id *Identity) Same(other *Identity) bool {
	return id.User == other.User && id.Namespace == other.Namespace && len(id.Groups) == len(other.Groups) &&
		within(id.Groups, other.Groups) && within(other.Groups, id.Groups)
}

func within(some, all []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

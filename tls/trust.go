package tls

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/authz"
)

const (
	// remembered is how many verified certificates skip the signature checks on a new connection.
	remembered = 4096
	// maxChain bounds, in bytes, what a client can have checked and remembered.
	maxChain = 32 << 10
)

// trust is whom to believe at one moment. A reload replaces it whole, cache included.
type trust struct {
	trustFiles
	authority  *Authority
	lookupUser string
	roots      *x509.CertPool
	verified   *lru.Cache[[sha256.Size]byte, *Identity]
}

// trustFiles is the last good content of each file that decides whom to believe.
type trustFiles struct {
	cas     []*x509.Certificate
	builtIn *x509.Certificate // nil if there is no built-in CA
	listed  revocations
	// The serials that the built-in CA has revoked, and their holders.
	revoked, revokedUsers map[string]bool
	cutoffs               cutoffs
}

func newTrust(files trustFiles, o Options) (*trust, error) {
	verified, err := lru.New[[sha256.Size]byte, *Identity](remembered)
	t := &trust{trustFiles: files, authority: o.Authority, lookupUser: o.LookupUser, roots: x509.NewCertPool(), verified: verified}
	for _, ca := range files.cas {
		t.roots.AddCert(ca)
	}
	return t, err
}

func (t *trust) identify(chain []*x509.Certificate) (*Identity, error) {
	hash := sha256.New()
	size := 0
	for _, cert := range chain {
		hash.Write(cert.Raw)
		size += len(cert.Raw)
	}
	if size > maxChain {
		return nil, fmt.Errorf("the client's certificates are larger than the limit of %d bytes", maxChain)
	}
	key := [sha256.Size]byte(hash.Sum(nil))
	if id, ok := t.verified.Get(key); ok && !id.expired() {
		return id, nil
	}
	id, err := t.verify(chain, time.Now())
	if err != nil {
		if time.Now().After(chain[0].NotAfter) {
			if holder, unknown := t.holder(chain); unknown == nil {
				err = &ExpiredError{holder}
			}
		}
		return nil, fmt.Errorf("certificate %s of %.80q: %w", serialOf(chain[0]), chain[0].Subject.CommonName, err)
	}
	if t.isBuiltIn(id) && !t.authority.hasRecord(id) {
		slog.Warn("a certificate has no record, as after a restore; 'dockgate user revoke' ends it", "user", id.User, "serial", id.Serial)
	}
	id.verifiedBy.Store(t)
	t.verified.Add(key, id)
	return id, nil
}

func (t *trust) isBuiltIn(id *Identity) bool {
	return t.builtIn != nil && bytes.Equal(id.Chain[0].RawIssuer, t.builtIn.RawSubject)
}

func (t *trust) verify(chain []*x509.Certificate, at time.Time) (*Identity, error) {
	leaf := chain[0]
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	paths, err := leaf.Verify(x509.VerifyOptions{
		CurrentTime:   at,
		Roots:         t.roots,
		Intermediates: intermediates,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, err
	}
	builtIn := slices.ContainsFunc(paths, func(path []*x509.Certificate) bool {
		return len(path) == 2 && path[1].Equal(t.builtIn)
	})
	serial := serialOf(leaf)
	isLogin := builtIn && leaf.Subject.SerialNumber != ""
	if isLogin {
		serial = leaf.Subject.SerialNumber
	}
	if builtIn && (t.revoked[serial] || t.cutoffs.covers(leaf)) {
		return nil, ErrRevoked
	}
	for _, path := range paths { // Trusting an intermediate directly must not undo its revocation.
		if err := t.listed.check(path); err != nil {
			return nil, err
		}
	}
	claims, err := claimsOf(leaf)
	if err != nil {
		return nil, err
	}
	if err := claims.check(t.lookupUser); err != nil {
		return nil, err
	}
	if !builtIn {
		claims.Groups = slices.DeleteFunc(claims.Groups, func(group string) bool { return group == authz.Masters })
	}
	first := slices.MinFunc(paths[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return &Identity{
		User:      claims.User,
		Groups:    slices.Clip(claims.AsUser().Groups),
		Namespace: claims.Namespace,
		Serial:    serial,
		IsLogin:   isLogin,
		Expires:   first.NotAfter,
		Chain:     chain,
	}, nil
}

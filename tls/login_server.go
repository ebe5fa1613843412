package tls

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"
)

// LoginProtocol in a handshake makes the gateway present a chain that ends in the built-in CA.
const LoginProtocol = "dockgate-login"

// CanLogIn says why logins cannot work, if they cannot. Anybody may read the answer.
func (s *Server) CanLogIn() error {
	switch t := s.latest(); {
	case t.builtIn == nil || !slices.ContainsFunc(t.cas, t.builtIn.Equal):
		return errors.New("this gateway takes no logins, as it does not trust its built-in CA: " +
			"an administrator can append pki/ca.pem to the file DOCKGATE_TLS_CLIENT_CA")
	case !s.options.Authority.CanSign():
		return errors.New("this gateway takes no logins, as it lacks its CA's key: " +
			"an administrator can put " + caKeyFile + " back into the state folder, or issue a bundle with 'dockgate user add'")
	}
	return nil
}

// BuiltIn is the built-in CA's certificate, or nil.
func (s *Server) BuiltIn() *x509.Certificate { return s.trust.Load().builtIn }

// Chain is what clients are presented with, in DER.
func (s *Server) Chain() [][]byte { return s.certificate.Load().Certificate }

// underBuiltIn returns a server certificate whose chain ends in the built-in CA, for clients that
// know only that CA's fingerprint. Where another CA's is in use, it makes one that is never stored.
func (s *Server) underBuiltIn() *tls.Certificate {
	usual, ca := s.certificate.Load(), s.trust.Load().builtIn
	if ca == nil {
		return usual
	}
	if s.options.Cert == s.options.Authority.path(serverCertFile) {
		return &tls.Certificate{Certificate: [][]byte{usual.Leaf.Raw, ca.Raw}, PrivateKey: usual.PrivateKey, Leaf: usual.Leaf}
	}
	made := s.forLogins.Load()
	if made != nil && slices.Equal(made.Certificate[1], ca.Raw) {
		return made
	}
	key, _, err := newKey()
	if err != nil {
		return usual
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: noPreferredHost}, NotBefore: ca.NotBefore}
	leaf, err := s.options.Authority.signLeaf(template, key.Public(), x509.ExtKeyUsageServerAuth, ca.NotAfter)
	if err != nil {
		return usual // the client says what that may mean
	}
	made = &tls.Certificate{Certificate: [][]byte{leaf.Raw, ca.Raw}, PrivateKey: key, Leaf: leaf}
	s.forLogins.Store(made)
	return made
}

// Holder is [Server.Identify] for a login's certificate, which may have expired. The built-in CA signs
// those itself, so the rest of the chain is left out: anybody could make that costly to check.
func (s *Server) Holder(chain []*x509.Certificate) (*Identity, error) {
	if len(chain) == 0 {
		return nil, ErrNoCertificate
	}
	return s.latest().holder(chain[:1])
}

func (t *trust) holder(chain []*x509.Certificate) (*Identity, error) {
	leaf := chain[0]
	id, err := t.verify(chain, slices.MinFunc([]time.Time{time.Now(), leaf.NotAfter}, time.Time.Compare))
	if err != nil {
		return nil, fmt.Errorf("certificate %s of %.80q: %w", serialOf(leaf), leaf.Subject.CommonName, err)
	}
	return id, nil
}

// renewed reports whether a login's certificate, which has expired, lives on in a later one. That
// keeps open connections. The record is read once for each expiry.
func (s *Server) renewed(id *Identity) bool {
	now := time.Now().Unix()
	if now < id.renewedUntil.Load() {
		return true
	}
	r, err := s.options.Authority.FindLogin(id.User, id.Serial)
	if err != nil || !r.stands(id) {
		return false
	}
	id.renewedUntil.Store(r.Expires.Unix())
	return now < r.Expires.Unix()
}

// ExpiredError says that a certificate would count but for its end. Its holder may be told so.
type ExpiredError struct{ Holder *Identity }

func (e *ExpiredError) Error() string {
	return "it has expired, on " + e.Holder.Expires.UTC().Format("2006-01-02 15:04 MST")
}

package tls

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"dockgate/internal/reload"
)

// Options says where a Server finds its files.
type Options struct {
	Authority  *Authority // its files stand in for Cert, Key and ClientCA where those are empty
	Cert, Key  string
	ClientCA   string
	CRL        string // optional
	LookupUser string // no certificate may claim this name
}

// Server holds the gateway's certificate and decides which client certificates count.
type Server struct {
	*reload.Reloader
	options     Options
	certificate atomic.Pointer[tls.Certificate]
	forLogins   atomic.Pointer[tls.Certificate] // see [Server.underBuiltIn]
	trust       atomic.Pointer[trust]
}

// ErrNoCertificate is Identify's answer to a client that presented none.
var ErrNoCertificate = errors.New("no client certificate")

// Open reads the files, and changes none.
func Open(o Options) (*Server, error) {
	o.Cert = cmp.Or(o.Cert, o.Authority.path(serverCertFile))
	o.Key = cmp.Or(o.Key, o.Authority.path(serverKeyFile))
	o.ClientCA = cmp.Or(o.ClientCA, o.Authority.path(caCertFile))
	s := &Server{options: o}
	s.Reloader = reload.New("certificates", s.paths, s.load)
	if err := s.Load(); err != nil {
		return nil, err
	}
	return s, nil
}

// KeepRenewed renews the built-in server certificate, if that is the one in use, until ctx ends.
// It is due months before its end, so a look every hour will do.
func (s *Server) KeepRenewed(ctx context.Context) {
	ca := s.options.Authority
	for hourly := time.Tick(time.Hour); s.options.Cert == ca.path(serverCertFile); {
		if time.Now().After(renewalTime(s.Certificate())) {
			if err := errors.Join(ca.renewServer(s.Certificate()), s.Load()); err != nil {
				slog.Warn("cannot renew the server certificate", "error", err)
			} else {
				slog.Info("renewed the server certificate")
			}
		}
		select {
		case <-hourly:
		case <-ctx.Done():
			return
		}
	}
}

// Config requests a client certificate but leaves judging it to Identify, so that a bad one gets
// a 401 instead of a failed handshake, and a resumed session is judged like a new one.
func (s *Server) Config() *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS12,
		NextProtos:                  []string{"http/1.1"},
		ClientAuth:                  tls.RequestClientCert,
		DynamicRecordSizingDisabled: true, // Small first records help browsers and only cost us.
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if slices.Contains(hello.SupportedProtos, LoginProtocol) {
				return s.underBuiltIn(), nil
			}
			return s.certificate.Load(), nil
		},
	}
}

// Identify verifies the chain that a client presented. The error is for the log, not the client.
func (s *Server) Identify(chain []*x509.Certificate) (*Identity, error) {
	if len(chain) == 0 {
		return nil, ErrNoCertificate
	}
	return s.latest().identify(chain)
}

// Valid reports whether id still counts: not revoked, from a CA that is still trusted, and not expired
// unless its login was renewed. It takes no lock, but for the first call after a reload. An identity
// that came from no certificate, as a local account's does, stays valid.
func (s *Server) Valid(id *Identity) bool {
	if len(id.Chain) == 0 {
		return true
	}
	if current := s.latest(); id.verifiedBy.Load() != current {
		verify := current.identify
		if id.IsLogin && id.expired() {
			verify = current.holder
		}
		fresh, err := verify(id.Chain)
		if err != nil || !slices.Equal(fresh.Groups, id.Groups) {
			return false
		}
		id.verifiedBy.Store(current)
	}
	return !id.expired() || id.IsLogin && s.renewed(id)
}

func (id *Identity) expired() bool { return time.Now().After(id.Expires) }

// Certificate is the server certificate now in use.
func (s *Server) Certificate() *x509.Certificate { return s.certificate.Load().Leaf }

// ClientCAs are the CAs now trusted.
func (s *Server) ClientCAs() []*x509.Certificate { return s.trust.Load().cas }

// latest is whom to believe now, with every revocation whose command has returned.
func (s *Server) latest() *trust {
	s.Refresh()
	return s.trust.Load()
}

func (s *Server) paths() []string {
	o := s.options
	paths := []string{o.Cert, o.Key, o.ClientCA, o.CRL, o.Authority.path(revokedDir)}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// load reads the files. A bad one keeps its last good content and does not hold up the
// others, so a half-finished rotation never delays a revocation.
func (s *Server) load(whole reload.WholeFunc) error {
	return errors.Join(s.reloadTrust(whole), s.reloadCertificate())
}

func (s *Server) reloadTrust(whole reload.WholeFunc) error {
	var files trustFiles
	if last := s.trust.Load(); last != nil {
		files = last.trustFiles
	}
	var problems []error
	good := func(err error) bool {
		problems = append(problems, err)
		return err == nil
	}
	wasWhole := func(path string) bool {
		err := whole(path)
		return err == nil || good(fmt.Errorf("%s: %w", path, err))
	}
	if cas, err := ReadCertificates(s.options.ClientCA); good(err) && wasWhole(s.options.ClientCA) {
		files.cas = cas
	}
	if ca, err := s.options.Authority.Certificate(); !errors.Is(err, fs.ErrNotExist) && good(err) {
		files.builtIn = ca
	}
	// A folder that is being restored, or a file that is half-written, lacks revocations that still hold.
	if revoked, err := s.options.Authority.namesIn(revokedDir); good(err) {
		files.revoked = overlay(files.revoked, nil)
		files.revokedUsers = overlay(files.revokedUsers, nil)
		for _, r := range revoked {
			files.revoked[r.Serial] = true
			files.revokedUsers[r.User] = true
		}
	}
	if fresh, err := s.options.Authority.cutoffs(); good(err) {
		for user, last := range files.cutoffs {
			fresh.raise(user, last)
		}
		files.cutoffs = fresh
	}
	if s.options.CRL != "" {
		if listed, err := readRevocations(s.options.CRL, files.cas); good(err) && wasWhole(s.options.CRL) {
			files.listed = overlay(files.listed, listed)
		}
	}
	if next, err := newTrust(files, s.options); good(err) {
		s.trust.Store(next)
	}
	return errors.Join(problems...)
}

// overlay returns the entries of both maps, and those of fresh where they differ.
func overlay[M ~map[string]V, V any](old, fresh M) M {
	both := M{}
	maps.Copy(both, old)
	maps.Copy(both, fresh)
	return both
}

func (s *Server) reloadCertificate() error {
	pair, err := readKeyPair(s.options.Cert, s.options.Key)
	if err != nil {
		return err
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		slog.Warn("the server certificate has expired", "file", s.options.Cert, "expired", pair.Leaf.NotAfter)
	}
	s.certificate.Store(pair)
	return nil
}

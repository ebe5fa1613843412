package tls

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/moby/sys/atomicwriter"
)

// Places in the state folder.
const (
	caCertFile     = "pki/ca.pem"
	caKeyFile      = "pki/ca-key.pem"
	serverCertFile = "pki/server.pem"
	serverKeyFile  = "pki/server-key.pem"
	issuedDir      = "pki/issued"
	revokedDir     = "pki/revoked"
)

const (
	// Year is the life of the server certificate, and the default for users.
	Year   = 365 * 24 * time.Hour
	caLife = 10 * Year
	// clockSkew dates certificates back, for clients whose clock is behind.
	clockSkew = 5 * time.Minute
	// noPreferredHost is the server certificate's CN until a host is named.
	noPreferredHost = "dockgate server"
)

// Authority is the built-in CA. Several processes may use one folder at once.
type Authority struct {
	Dir        string // the state folder
	LookupUser string // a name that is never issued
}

func (a *Authority) path(elements ...string) string {
	return filepath.Join(append([]string{a.Dir}, elements...)...)
}

// Locked runs change while no other process changes the state folder. Create, EnsureServer,
// Issue and Revoke must be called through it.
func (a *Authority) Locked(change func() error) error {
	dir, err := os.Open(a.Dir)
	if err != nil {
		return err
	}
	err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX)
	if err == nil {
		err = change()
	}
	return errors.Join(err, dir.Close())
}

// Certificate reads the CA's certificate.
func (a *Authority) Certificate() (*x509.Certificate, error) {
	certs, err := ReadCertificates(a.path(caCertFile))
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// Exists reports whether the CA has been made.
func (a *Authority) Exists() bool { return !missing(a.path(caCertFile)) }

// CanSign reports whether the CA's key is at hand. Serving and revoking do not need it.
func (a *Authority) CanSign() bool { return !missing(a.path(caKeyFile)) }

func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Create makes the CA unless there is one.
func (a *Authority) Create() error {
	if a.Exists() {
		return nil
	}
	if a.HasServer() {
		return fmt.Errorf("%s is missing: restore it, or remove %s to start again with a new CA and new users", a.path(caCertFile),
			a.path("pki"))
	}
	for _, dir := range []string{issuedDir, revokedDir} {
		if err := os.MkdirAll(a.path(dir), publicDir); err != nil {
			return err
		}
	}
	return a.writeNewPair(caCertFile, caKeyFile, func(key crypto.Signer) (*x509.Certificate, error) {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: "dockgate CA " + rand.Text()[:8]},
			NotAfter:              time.Now().Add(caLife),
			KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
			IsCA:                  true,
			MaxPathLenZero:        true,
			BasicConstraintsValid: true,
		}
		return sign(template, key.Public(), &tls.Certificate{Leaf: template, PrivateKey: key})
	})
}

// writeNewPair writes the certificate last, so that its presence means that both are whole.
func (a *Authority) writeNewPair(certFile, keyFile string, certify func(crypto.Signer) (*x509.Certificate, error)) error {
	key, keyText, err := newKey()
	if err != nil {
		return err
	}
	cert, err := certify(key)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(a.path(keyFile), keyText, privateFile); err != nil {
		return err
	}
	return atomicwriter.WriteFile(a.path(certFile), encodeCertificates(cert), publicFile)
}

func sign(template *x509.Certificate, key crypto.PublicKey, ca *tls.Certificate) (*x509.Certificate, error) {
	if template.NotBefore.IsZero() {
		template.NotBefore = time.Now().Add(-clockSkew)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key, ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func (a *Authority) signer() (*tls.Certificate, error) {
	if !a.CanSign() {
		return nil, fmt.Errorf("signing needs the CA's key, %s: put it back, or run this where it is kept", a.path(caKeyFile))
	}
	ca, err := readKeyPair(a.path(caCertFile), a.path(caKeyFile))
	if err == nil && time.Now().After(ca.Leaf.NotAfter) {
		return nil, fmt.Errorf("the CA has expired: remove %s to start again with a new CA and new users", a.path("pki"))
	}
	return ca, err
}

// signLeaf completes template as the certificate of a client or server. It never outlives the CA.
func (a *Authority) signLeaf(
	template *x509.Certificate, key crypto.PublicKey, usage x509.ExtKeyUsage, end time.Time,
) (*x509.Certificate, error) {
	ca, err := a.signer()
	if err != nil {
		return nil, err
	}
	template.NotAfter = end
	if template.NotAfter.After(ca.Leaf.NotAfter) {
		template.NotAfter = ca.Leaf.NotAfter
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{usage}
	template.BasicConstraintsValid = true
	return sign(template, key, ca)
}

// EnsureServer makes the server certificate, or adds to it the hosts that it lacks. A preferred
// host, if not empty, is one of them and becomes the answer of PreferredHost.
func (a *Authority) EnsureServer(preferred string, hosts []string) error {
	certify := func(old *x509.Certificate, key crypto.Signer) (*x509.Certificate, error) {
		next := &x509.Certificate{
			Subject:     pkix.Name{CommonName: old.Subject.CommonName},
			DNSNames:    old.DNSNames,
			IPAddresses: old.IPAddresses,
		}
		if preferred != "" {
			next.Subject.CommonName = preferred
		}
		for _, host := range hosts {
			if ip := net.ParseIP(host); ip != nil && !slices.ContainsFunc(next.IPAddresses, ip.Equal) {
				next.IPAddresses = append(next.IPAddresses, ip)
			} else if ip == nil && !slices.Contains(next.DNSNames, host) {
				next.DNSNames = append(next.DNSNames, host)
			}
		}
		return a.signLeaf(next, key.Public(), x509.ExtKeyUsageServerAuth, time.Now().Add(Year))
	}
	if !a.HasServer() {
		return a.writeNewPair(serverCertFile, serverKeyFile, func(key crypto.Signer) (*x509.Certificate, error) {
			return certify(&x509.Certificate{Subject: pkix.Name{CommonName: noPreferredHost}}, key)
		})
	}
	pair, err := readKeyPair(a.path(serverCertFile), a.path(serverKeyFile))
	if err != nil {
		return err
	}
	old := pair.Leaf
	lacking := slices.ContainsFunc(hosts, func(host string) bool { return old.VerifyHostname(host) != nil })
	due := a.CanSign() && time.Now().After(renewalTime(old))
	if !lacking && !due && (preferred == "" || preferred == old.Subject.CommonName) {
		return nil
	}
	// The key stays, so the change is one rename and no reader sees a mismatched pair.
	cert, err := certify(old, pair.PrivateKey.(crypto.Signer))
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(a.path(serverCertFile), encodeCertificates(cert), publicFile)
}

// HasServer reports whether the server certificate has been made.
func (a *Authority) HasServer() bool { return !missing(a.path(serverCertFile)) }

// PreferredHost is the name by which clients reach the gateway, or empty if none was chosen.
func (a *Authority) PreferredHost() string {
	certs, err := ReadCertificates(a.path(serverCertFile))
	if err != nil || certs[0].Subject.CommonName == noPreferredHost {
		return ""
	}
	return certs[0].Subject.CommonName
}

// renewalTime is when a third of the certificate's life is left.
func renewalTime(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 3)
}

func (a *Authority) renewServer(due *x509.Certificate) error {
	ca, err := a.signer()
	if err == nil && !due.NotAfter.Before(ca.Leaf.NotAfter) {
		err = errors.New("so does the CA")
	}
	if err != nil {
		return fmt.Errorf("it expires on %s, and %w", due.NotAfter.Format(time.DateOnly), err)
	}
	return a.Locked(func() error { return a.EnsureServer("", nil) })
}

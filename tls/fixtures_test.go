package tls

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const lookupUser = "system:dockgate"

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func newAuthority(t testing.TB) *Authority {
	a := &Authority{Dir: t.TempDir(), LookupUser: lookupUser}
	check(a.Create())
	check(a.EnsureServer("", []string{"localhost"}))
	return a
}

func open(t testing.TB, o Options) *Server {
	o.LookupUser = lookupUser
	s := must(Open(o))
	go s.KeepRenewed(t.Context())
	return s
}

func issue(a *Authority, claims Claims) (Record, *tls.Certificate) {
	record := must(a.Issue(Request{Claims: claims, TTL: time.Hour, Address: "localhost:2376"}))
	dir := a.BundleDir(record.User, record.Bundle)
	return record, must(readKeyPair(filepath.Join(dir, bundleCert), filepath.Join(dir, bundleKey)))
}

// certify signs template with parent, or with its own new key if parent is nil.
func certify(template *x509.Certificate, parent *tls.Certificate) *tls.Certificate {
	key, _, err := newKey()
	check(err)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	return &tls.Certificate{Leaf: must(sign(template, key.Public(), parent)), PrivateKey: key}
}

func newCA(name string, parent *tls.Certificate) *tls.Certificate {
	return certify(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, parent)
}

func person(name string, groups ...string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name, Organization: groups}}
}

func chain(certs ...*tls.Certificate) (leaves []*x509.Certificate) {
	for _, cert := range certs {
		leaves = append(leaves, cert.Leaf)
	}
	return leaves
}

func save(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	check(os.WriteFile(path, content, privateFile))
	return path
}

func keyOf(cert *tls.Certificate) crypto.Signer { return cert.PrivateKey.(crypto.Signer) }

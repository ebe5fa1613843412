package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// PKI is a certificate authority that has nothing to do with dockgate's own.
// What it issues is a folder with ca.pem, cert.pem and key.pem.
type PKI struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewPKI makes an authority.
func NewPKI(t testing.TB) *PKI {
	t.Helper()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: Name("ca")},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	p := &PKI{certificate: template, key: newKey(t)}
	p.certificate = p.sign(t, template, p.key)
	return p
}

// Server issues a server certificate for localhost, 127.0.0.1 and one more IP address.
func (p *PKI) Server(t testing.TB, ip string) string {
	t.Helper()
	return p.issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: ip}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(ip)},
	})
}

// Client issues a client certificate.
func (p *PKI) Client(t testing.TB, user string, groups ...string) string {
	t.Helper()
	return p.issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: user, Organization: groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// WriteCRL replaces the file with a revocation list of the certificates in bundles.
func (p *PKI) WriteCRL(t testing.TB, file string, bundles ...string) {
	t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(time.Now().UnixNano()), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	for _, bundle := range bundles {
		text, err := os.ReadFile(filepath.Join(bundle, "cert.pem"))
		Check(t, err)
		block, _ := pem.Decode(text)
		certificate, err := x509.ParseCertificate(block.Bytes)
		Check(t, err)
		entry := x509.RevocationListEntry{SerialNumber: certificate.SerialNumber, RevocationTime: time.Now()}
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, p.certificate, p.key)
	Check(t, err)
	Check(t, os.WriteFile(file+".new", der, 0o600))
	Check(t, os.Rename(file+".new", file))
}

func (p *PKI) issue(t testing.TB, template *x509.Certificate) string {
	t.Helper()
	key := newKey(t)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	Check(t, err)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return Files(t, map[string]string{
		"ca.pem":   encode("CERTIFICATE", p.certificate.Raw),
		"cert.pem": encode("CERTIFICATE", p.sign(t, template, key).Raw),
		"key.pem":  encode("PRIVATE KEY", der),
	})
}

func (p *PKI) sign(t testing.TB, template *x509.Certificate, key *ecdsa.PrivateKey) *x509.Certificate {
	t.Helper()
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, p.certificate, key.Public(), p.key)
	Check(t, err)
	certificate, err := x509.ParseCertificate(der)
	Check(t, err)
	return certificate
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	return key
}

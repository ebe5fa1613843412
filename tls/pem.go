package tls

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

// Modes of the files that this package writes. The state folder keeps others out; below it only
// keys are private, so a gateway can read what root's commands have written.
const (
	privateFile = 0o600
	publicFile  = 0o644
	publicDir   = 0o755
)

func withoutBOM(data []byte) []byte { return bytes.ReplaceAll(data, []byte("\uFEFF"), nil) }

// pemBlocks returns the content of each block of one kind. A damaged block is an error, where
// encoding/pem would pass over it.
func pemBlocks(data []byte, kind string) ([][]byte, error) {
	var blocks [][]byte
	for block, rest := pem.Decode(withoutBOM(data)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			blocks = append(blocks, block.Bytes)
		}
	}
	if len(blocks) != bytes.Count(data, []byte("-----BEGIN "+kind+"-----")) {
		return nil, fmt.Errorf("a %s block is damaged or cut short", kind)
	}
	return blocks, nil
}

// ReadCertificates reads a PEM file of one certificate or more.
func ReadCertificates(path string) ([]*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	blocks, err := pemBlocks(data, "CERTIFICATE")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	certs, err := x509.ParseCertificates(bytes.Join(blocks, nil))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return certs, nil
}

func readKeyPair(certFile, keyFile string) (*tls.Certificate, error) {
	certs, err := ReadCertificates(certFile)
	if err != nil {
		return nil, err
	}
	key, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(encodeCertificates(certs...), withoutBOM(key))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	return &pair, nil
}

func encodeCertificates(certs ...*x509.Certificate) []byte {
	var text []byte
	for _, cert := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return text
}

// newKey returns a P-256 key and its PEM form.
func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

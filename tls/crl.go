package tls

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"log/slog"
	"os"
	"time"
)

// revocationList holds the serials that each issuer has revoked. Issuers are compared as text,
// because a CRL may encode the name differently from the certificate.
type revocationList map[string]map[string]bool

// readRevocationList reads one DER list or several in PEM. It does not check signatures: the file is
// configuration, it can only take access away, and its issuer may be an intermediate that only
// clients present.
func readRevocationList(path string) (revocationList, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	blocks, err := pemBlocks(data, "X509 CRL")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(blocks) == 0 {
		blocks = [][]byte{data}
	}
	list := revocationList{}
	for _, der := range blocks {
		crl, err := x509.ParseDERCRL(der) //nolint:staticcheck // Its successor refuses version 1, which `openssl ca` writes by default.
		if err != nil {
			return nil, fmt.Errorf("%s holds no revocation list in PEM or DER", path)
		}
		content := crl.TBSCertList
		issuer := content.Issuer.String()
		if !content.NextUpdate.IsZero() && time.Now().After(content.NextUpdate) {
			slog.Warn("a revocation list is overdue; it still applies", "file", path, "issuer", issuer, "due", content.NextUpdate)
		}
		if list[issuer] == nil {
			list[issuer] = map[string]bool{}
		}
		for _, entry := range content.RevokedCertificates {
			list[issuer][entry.SerialNumber.String()] = true
		}
	}
	return list, nil
}

func (l revocationList) has(cert *x509.Certificate) bool {
	if len(l) == 0 {
		return false
	}
	var issuer pkix.RDNSequence
	if _, err := asn1.Unmarshal(cert.RawIssuer, &issuer); err != nil {
		return true // What cannot be checked is refused.
	}
	return l[issuer.String()][cert.SerialNumber.String()]
}

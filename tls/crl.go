package tls

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// ErrRevoked is why a certificate that was revoked, or is on a revocation list, does not count.
var ErrRevoked = errors.New("it has been revoked")

// revocations holds the lists of each issuer, under its [canonicalName].
type revocations map[string][]revocationList

// revocationList uses the deprecated parser, as its successor refuses version 1, which
// `openssl ca` writes by default.
type revocationList struct {
	signed  *pkix.CertificateList
	serials map[string]bool
}

// readRevocations reads one DER list or several in PEM. It checks the signatures of those that
// one of cas issued. An intermediate's list is checked when a client presents the intermediate.
func readRevocations(path string, cas []*x509.Certificate) (revocations, error) {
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
	lists := revocations{}
	for _, der := range blocks {
		signed, err := x509.ParseDERCRL(der) //nolint:staticcheck // See revocationList.
		if err != nil {
			return nil, fmt.Errorf("%s holds no revocation list in PEM or DER", path)
		}
		list := revocationList{signed, map[string]bool{}}
		content := signed.TBSCertList
		issuer := canonicalName(content.Issuer)
		named := slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool { return nameOf(ca.RawSubject) != issuer })
		if len(named) > 0 && !slices.ContainsFunc(named, list.signedBy) {
			return nil, fmt.Errorf("%s: the list of %q is not signed by that CA", path, content.Issuer)
		}
		if !content.NextUpdate.IsZero() && time.Now().After(content.NextUpdate) {
			slog.Warn("a revocation list is overdue; it still applies", "file", path, "issuer", content.Issuer, "due", content.NextUpdate)
		}
		for _, entry := range content.RevokedCertificates {
			if slices.ContainsFunc(entry.Extensions, namesAnotherIssuer) {
				return nil, fmt.Errorf("%s: the list of %q is an indirect one: use a list from each CA itself", path, content.Issuer)
			}
			list.serials[entry.SerialNumber.String()] = true
		}
		lists[issuer] = append(lists[issuer], list)
	}
	return lists, nil
}

// namesAnotherIssuer finds the extension by which a list revokes another CA's certificates.
func namesAnotherIssuer(extension pkix.Extension) bool {
	return extension.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, 29})
}

func (l revocationList) signedBy(ca *x509.Certificate) bool {
	return ca.CheckCRLSignature(l.signed) == nil //nolint:staticcheck // See revocationList.
}

// check judges a verified path, leaf first.
func (r revocations) check(path []*x509.Certificate) error {
	for i, cert := range path {
		lists := r[nameOf(cert.RawIssuer)]
		if slices.ContainsFunc(lists, func(l revocationList) bool { return l.serials[cert.SerialNumber.String()] }) {
			return ErrRevoked
		}
		if i+1 == len(path) {
			break
		}
		issuer := path[i+1]
		if r.revokedByKey(cert, issuer) {
			return ErrRevoked
		}
		if len(lists) > 0 && !slices.ContainsFunc(lists, func(l revocationList) bool { return l.signedBy(issuer) }) {
			return fmt.Errorf("the revocation list of %q is not signed by that CA", cert.Issuer)
		}
	}
	return nil
}

// revokedByKey reports whether the issuer's key has signed a list that holds cert, under any name.
func (r revocations) revokedByKey(cert, issuer *x509.Certificate) bool {
	serial := cert.SerialNumber.String()
	for _, lists := range r {
		if slices.ContainsFunc(lists, func(l revocationList) bool { return l.serials[serial] && l.signedBy(issuer) }) {
			return true
		}
	}
	return false
}

func nameOf(der []byte) string {
	var name pkix.RDNSequence
	_, _ = asn1.Unmarshal(der, &name) // crypto/x509 has parsed it already.
	return canonicalName(name)
}

// canonicalName is the same for names that RFC 5280 takes to be equal: string types, letter case,
// Unicode forms, runs of spaces and the order within a multi-valued part do not count.
func canonicalName(name pkix.RDNSequence) string {
	parts := make([][]string, len(name))
	for i, attributes := range name {
		for _, attribute := range attributes {
			value := cases.Fold().String(norm.NFKC.String(fmt.Sprint(attribute.Value)))
			parts[i] = append(parts[i], attribute.Type.String()+"="+strings.Join(strings.Fields(value), " "))
		}
		slices.Sort(parts[i])
	}
	return fmt.Sprintf("%q", parts)
}

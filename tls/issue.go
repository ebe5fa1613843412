package tls

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// maxName is X.509's limit on a CN or O, in characters.
const maxName = 64

// maxUserBytes leaves room for the rest of a record's file name.
const maxUserBytes = 192

// Request asks for a client certificate and the bundle around it.
type Request struct {
	Claims
	TTL       time.Duration
	Bundle    string              // the folder to write; empty means users/NAME
	Address   string              // the gateway's host:port
	ServerCAs []*x509.Certificate // what clients need to trust beside the built-in CA
	Replaces  string              // for a renewal, the serial of the old certificate
}

// ErrBundleExists says that issuing would overwrite files that may still be in use.
var ErrBundleExists = errors.New("already holds a bundle")

// BundleDir is the folder that a request's or record's Bundle stands for.
func (a *Authority) BundleDir(user, bundle string) string {
	switch {
	case bundle == "":
		return a.path("users", user)
	case filepath.IsAbs(bundle):
		return bundle
	}
	return a.path(bundle)
}

// Check returns the error that Issue would, short of a failing disk, and changes nothing.
func (a *Authority) Check(r Request) error {
	if err := r.check(a.LookupUser); err != nil {
		return err
	}
	if err := checkSpelling(r.Claims); err != nil {
		return err
	}
	if r.TTL < time.Second {
		return errors.New("a certificate must last at least a second")
	}
	if _, err := a.signer(); err != nil {
		return err
	}
	return a.checkVacant(r)
}

func visible(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsFunc(name, func(c rune) bool { return !unicode.IsPrint(c) })
}

// checkSpelling refuses the names that no bundle has. A user's is part of file names.
func checkSpelling(r Claims) error {
	for _, name := range append([]string{r.User}, r.Groups...) {
		if !visible(name) || utf8.RuneCountInString(name) > maxName {
			return fmt.Errorf("%q: a user or group name has 1 to %d visible characters, and no space at either end", name, maxName)
		}
	}
	if strings.ContainsAny(r.User, `/\`) || strings.ContainsAny(r.User[:1], ".-") {
		return fmt.Errorf("%q: a user name cannot hold a slash, or start with a dot or hyphen", r.User)
	}
	if len(r.User) > maxUserBytes {
		return fmt.Errorf("%q: a user name takes at most %d bytes", r.User, maxUserBytes)
	}
	return nil
}

// checkVacant lets a bundle be overwritten only by its renewal, or after its revocation.
func (a *Authority) checkVacant(r Request) error {
	dir := a.BundleDir(r.User, r.Bundle)
	if !slices.ContainsFunc(bundleFiles, func(name string) bool { return !missing(filepath.Join(dir, name)) }) {
		return nil
	}
	if certs, err := ReadCertificates(filepath.Join(dir, bundleCert)); err == nil && certs[0].Subject.CommonName == r.User {
		records, err := a.RecordsOf(r.User)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(records, func(old Record) bool {
			return old.Serial == serialOf(certs[0]) && (!old.Current() || old.Serial == r.Replaces)
		}) {
			return nil
		}
	}
	return fmt.Errorf("%s %w", dir, ErrBundleExists)
}

// template is the start of a certificate that is issued now.
func (c Claims) template(revoked cutoffs) *x509.Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: c.User, Organization: c.Groups}, NotBefore: revoked.nextStart(c.User)}
	if c.Namespace != "" {
		scheme, rest, _ := strings.Cut(namespaceURN+c.Namespace, ":")
		template.URIs = []*url.URL{{Scheme: scheme, Opaque: rest}}
	}
	return template
}

// Issue signs a certificate for a new key, records it and writes its bundle.
func (a *Authority) Issue(r Request) (Record, error) {
	if err := a.Check(r); err != nil {
		return Record{}, err
	}
	key, keyText, err := newKey()
	if err != nil {
		return Record{}, err
	}
	revoked, err := a.cutoffs()
	if err != nil {
		return Record{}, err
	}
	cert, err := a.signLeaf(r.template(revoked), key.Public(), x509.ExtKeyUsageClientAuth, time.Now().Add(r.TTL))
	if err != nil {
		return Record{}, err
	}
	ca, err := a.Certificate()
	if err != nil {
		return Record{}, err
	}
	dir := a.BundleDir(r.User, r.Bundle)
	record := Record{
		Claims:   r.Claims,
		Serial:   serialOf(cert),
		Issued:   time.Now().UTC(),
		Expires:  cert.NotAfter,
		Bundle:   dir,
		Replaces: r.Replaces,
	}
	if inside, err := filepath.Rel(a.Dir, dir); err == nil && filepath.IsLocal(inside) {
		record.Bundle = inside
	}
	b := bundle{
		user:    r.User,
		address: r.Address,
		ca:      encodeCertificates(append([]*x509.Certificate{ca}, r.ServerCAs...)...),
		cert:    encodeCertificates(cert),
		key:     keyText,
	}
	// The record comes before the files: no certificate exists that cannot be revoked.
	return record, b.write(dir, func() error { return a.writeRecord(record) })
}

package tls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"dockgate/authz"
)

func TestCertificateGivesUserGroupsAndNamespace(t *testing.T) {
	a := newAuthority(t)
	record, cert := issue(a, Claims{User: "alice", Groups: []string{"dev", authz.Masters}, Namespace: "team-a"})
	s := open(t, Options{Authority: a})
	id := must(s.Identify(chain(cert)))
	if id.User != "alice" || id.Namespace != "team-a" || id.Serial != record.Serial || !id.Expires.Equal(record.Expires) ||
		!slices.Equal(id.Groups, []string{"dev", authz.Masters, authz.Authenticated}) {
		t.Errorf("got %+v", id)
	}
	if again := must(s.Identify(chain(cert))); again != id {
		t.Error("the certificate was verified twice")
	}
}

func TestCertificatesThatDoNotCount(t *testing.T) {
	a, root := newAuthority(t), newCA("root", nil)
	middle := newCA("middle", root)
	s := open(t, Options{Authority: a, ClientCA: save(t, encodeCertificates(root.Leaf))})
	in := func(names ...string) *x509.Certificate {
		cert := person("alice")
		for _, name := range names {
			cert.URIs = append(cert.URIs, must(url.Parse(namespaceURN+name)))
		}
		return cert
	}
	expired, server := person("alice"), person("alice")
	expired.NotAfter = time.Now().Add(-time.Minute)
	server.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	_, builtIn := issue(a, Claims{User: "bob"})

	good := certify(in("team-a"), middle)
	if _, err := s.Identify(chain(good, middle)); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		chain []*x509.Certificate
		want  string
	}{
		"none":                 {nil, "no client certificate"},
		"self-signed":          {chain(certify(person("alice"), nil)), "unknown authority"},
		"replaced built-in CA": {chain(builtIn), "unknown authority"},
		"no intermediate":      {chain(good), "unknown authority"},
		"expired":              {chain(certify(expired, root)), "expired"},
		"for servers":          {chain(certify(server, root)), "key usage"},
		"empty CN":             {chain(certify(person("", "dev"), root)), "is empty"},
		"look-up user":         {chain(certify(person(lookupUser), root)), "look-ups"},
		"local user":           {chain(certify(person("unix:root"), root)), "local accounts"},
		"local group":          {chain(certify(person("alice", "unix:docker"), root)), "local accounts"},
		"newline":              {chain(certify(person("a\nb"), root)), "control characters"},
		"two namespaces":       {chain(certify(in("a", "b"), root)), "one namespace"},
		"empty namespace":      {chain(certify(in(""), root)), "one namespace"},
		"bad namespace":        {chain(certify(in("a__b"), root)), "not a namespace name"},
	} {
		if id, err := s.Identify(c.chain); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, %v; want an error with %q", name, id, err, c.want)
		}
	}
}

func TestMastersCountsOnlyFromTheBuiltInCA(t *testing.T) {
	a := newAuthority(t)
	builtIn := must(a.Certificate())
	namesake := newCA(builtIn.Subject.CommonName, nil)
	s := open(t, Options{Authority: a, ClientCA: save(t, encodeCertificates(builtIn, namesake.Leaf))})
	_, admin := issue(a, Claims{User: "admin", Groups: []string{authz.Masters}})
	if id := must(s.Identify(chain(admin))); !slices.Contains(id.Groups, authz.Masters) {
		t.Errorf("built-in: groups are %q", id.Groups)
	}
	outsider := certify(person("admin", authz.Masters, "dev"), namesake)
	if id := must(s.Identify(chain(outsider))); !slices.Equal(id.Groups, []string{"dev", authz.Authenticated}) {
		t.Errorf("outside: groups are %q", id.Groups)
	}
}

func TestCAFilesAsPeopleSaveThem(t *testing.T) {
	a, first, second := newAuthority(t), newCA("first", nil), newCA("second", nil)
	clean := encodeCertificates(first.Leaf, second.Leaf)
	windows := append([]byte("\uFEFF"), bytes.ReplaceAll(clean, []byte("\n"), []byte("\r\n"))...)
	for _, content := range [][]byte{windows, append([]byte("# our CAs\n"), clean...)} {
		if cas := open(t, Options{Authority: a, ClientCA: save(t, content)}).ClientCAs(); len(cas) != 2 {
			t.Errorf("read %d CAs of 2", len(cas))
		}
	}
	for _, content := range [][]byte{nil, []byte("hello"), clean[:len(clean)-60]} {
		path := save(t, content)
		if _, err := Open(Options{Authority: a, ClientCA: path}); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%d bytes: got %v, want an error that names the file", len(content), err)
		}
	}
}

func BenchmarkValid(b *testing.B) {
	a := newAuthority(b)
	_, cert := issue(a, Claims{User: "alice"})
	s := open(b, Options{Authority: a})
	id := must(s.Identify(chain(cert)))
	for b.Loop() {
		s.Valid(id)
	}
}

// BenchmarkNewConnection times both ends of a full handshake, and Identify.
func BenchmarkNewConnection(b *testing.B) {
	a := newAuthority(b)
	_, cert := issue(a, Claims{User: "alice"})
	s := open(b, Options{Authority: a})
	serverConfig := s.Config()
	clientConfig := &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{*cert},
		MinVersion: tls.VersionTLS13}
	clientConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile(a.path(caCertFile))))
	for b.Loop() {
		near, far := net.Pipe()
		go func() { check(tls.Client(far, clientConfig).Handshake()) }()
		conn := tls.Server(near, serverConfig)
		check(conn.Handshake())
		must(s.Identify(conn.ConnectionState().PeerCertificates))
	}
}

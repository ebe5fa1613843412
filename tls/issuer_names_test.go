package tls

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"strings"
	"testing"
	"time"
)

// spelled is ca with its common name in another spelling, as a list's issuer.
func spelled(ca *tls.Certificate, tag int, name string) *tls.Certificate {
	leaf := *ca.Leaf
	commonName := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: asn1.RawValue{Tag: tag, Bytes: []byte(name)}}
	leaf.RawSubject = must(asn1.Marshal(pkix.RDNSequence{{commonName}}))
	return &tls.Certificate{Leaf: &leaf, PrivateKey: ca.PrivateKey}
}

func TestAListRevokesHoweverItSpellsItsIssuer(t *testing.T) {
	a, root := newAuthority(t), newCA("My CA", nil)
	east := newCA("east", root)
	alice, bob, carol := certify(person("alice"), root), certify(person("bob"), root), certify(person("carol"), east)
	for _, issuer := range []*tls.Certificate{
		spelled(root, asn1.TagPrintableString, "MY ca"),
		spelled(root, asn1.TagUTF8String, " My  CA"),
		spelled(root, asn1.TagUTF8String, "My ＣＡ"),
		spelled(root, asn1.TagT61String, "my ca"),
		spelled(root, asn1.TagBMPString, "\x00m\x00y\x00 \x00C\x00A"),
	} {
		// The second CA is trusted without its root, so only the name ties it to the list.
		for trusted, c := range map[*x509.Certificate]struct{ listed, presented *tls.Certificate }{root.Leaf: {alice, alice},
			east.Leaf: {east, carol}} {
			s := open(t, Options{Authority: a, ClientCA: save(t, encodeCertificates(trusted)), CRL: save(t, list(issuer, c.listed))})
			if _, err := s.Identify(chain(c.presented)); !errors.Is(err, ErrRevoked) {
				t.Errorf("%s under the issuer %q: %v", c.presented.Leaf.Subject, issuer.Leaf.RawSubject, err)
			}
		}
	}

	renamed := list(spelled(root, asn1.TagUTF8String, "My Old CA"), alice)
	s := open(t, Options{Authority: a, ClientCA: save(t, encodeCertificates(root.Leaf)), CRL: save(t, renamed)})
	if _, err := s.Identify(chain(alice)); !errors.Is(err, ErrRevoked) {
		t.Errorf("a list that the CA signed under another name: %v", err)
	}
	must(s.Identify(chain(bob)))
}

func TestAnIndirectListIsRefused(t *testing.T) {
	root := newCA("root", nil)
	certificateIssuer := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 29}, Critical: true, Value: []byte{0x30, 0}}
	indirect := must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: root.Leaf.SerialNumber,
		RevokedCertificateEntries: []x509.RevocationListEntry{
			{SerialNumber: root.Leaf.SerialNumber, RevocationTime: time.Now(), ExtraExtensions: []pkix.Extension{certificateIssuer}},
		},
	}, root.Leaf, keyOf(root)))
	if _, err := readRevocations(save(t, indirect), chain(root)); err == nil || !strings.Contains(err.Error(), "indirect") {
		t.Errorf("got %v", err)
	}
}

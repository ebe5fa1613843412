package tls

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRevocationEndsKnownIdentitiesDespiteABrokenFile(t *testing.T) {
	a := newAuthority(t)
	record, alice := issue(a, Claims{User: "alice"})
	_, bob := issue(a, Claims{User: "bob"})
	s := open(t, Options{Authority: a})
	aliceID, bobID, served := must(s.Identify(chain(alice))), must(s.Identify(chain(bob))), s.Certificate()

	check(a.Revoke(record))
	check(os.WriteFile(a.path(serverCertFile), []byte("half"), publicFile))
	check(os.WriteFile(a.path(caCertFile), nil, publicFile))
	if s.Load() == nil {
		t.Error("the broken files were not reported")
	}
	if _, err := s.Identify(chain(alice)); err == nil || s.Valid(aliceID) {
		t.Error("alice still counts")
	}
	if !s.Valid(bobID) || s.Certificate() != served {
		t.Error("the last good state was lost")
	}
}

func TestRemovingACAEndsItsIdentities(t *testing.T) {
	old, next := newCA("old", nil), newCA("next", nil)
	file := save(t, encodeCertificates(old.Leaf, next.Leaf))
	s := open(t, Options{Authority: newAuthority(t), ClientCA: file})
	leaving, staying := must(s.Identify(chain(certify(person("a"), old)))), must(s.Identify(chain(certify(person("b"), next))))
	check(os.WriteFile(file, encodeCertificates(next.Leaf), publicFile))
	check(s.Load())
	if s.Valid(leaving) || !s.Valid(staying) {
		t.Errorf("valid: old CA %v, next CA %v", s.Valid(leaving), s.Valid(staying))
	}
}

func TestIdentityEndsWithTheFirstCertificateOfItsChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := newCA("root", nil) // lasts an hour
		template := person("alice")
		template.NotAfter = time.Now().Add(Year)
		alice := certify(template, root)
		s := open(t, Options{Authority: newAuthority(t), ClientCA: save(t, encodeCertificates(root.Leaf))})
		id := must(s.Identify(chain(alice)))
		if time.Sleep(59 * time.Minute); !s.Valid(id) {
			t.Error("ended early")
		}
		time.Sleep(2 * time.Minute)
		if _, err := s.Identify(chain(alice)); err == nil || s.Valid(id) {
			t.Error("still counts")
		}
	})
}

func list(issuer, revoked *tls.Certificate) []byte {
	return must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: issuer.Leaf.SerialNumber, ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: revoked.Leaf.SerialNumber, RevocationTime: time.Now()}},
	}, issuer.Leaf, keyOf(issuer)))
}

func asPEM(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}) }

func TestAListSignedWithAnotherKeyLetsNobodyBackIn(t *testing.T) {
	root := newCA("root", nil)
	east := newCA("east", root)
	alice, bob := certify(person("alice"), root), certify(person("bob"), east)
	file := save(t, append(asPEM(list(root, alice)), asPEM(list(east, bob))...))
	s := open(t, Options{Authority: newAuthority(t), ClientCA: save(t, encodeCertificates(root.Leaf)), CRL: file})
	for _, name := range []string{"root", "east"} {
		forger := newCA(name, nil)
		check(os.WriteFile(file, list(forger, forger), publicFile))
		if err := s.Load(); (err != nil) != (name == "root") { // only clients know east's key
			t.Errorf("a forged list of %s: %v", name, err)
		}
		for _, revoked := range [][]*x509.Certificate{chain(alice), chain(bob, east)} {
			if id, err := s.Identify(revoked); err == nil {
				t.Errorf("after a forged list of %s, %s counts", name, id.User)
			}
		}
	}
	must(s.Identify(chain(certify(person("carol"), root))))
}

func TestARevocationOutlastsItsFile(t *testing.T) {
	a, root := newAuthority(t), newCA("root", nil)
	east := newCA("east", root)
	record, alice := issue(a, Claims{User: "alice"})
	bob, other := certify(person("bob"), east), certify(person("other"), root)
	check(a.Revoke(record))
	firstHalf := asPEM(list(root, other))
	file := save(t, append(firstHalf, asPEM(list(east, bob))...))
	s := open(t, Options{Authority: a, ClientCA: save(t, encodeCertificates(root.Leaf, must(a.Certificate()))), CRL: file})

	check(os.RemoveAll(a.path(revokedDir)))
	check(os.WriteFile(file, firstHalf, publicFile))
	check(s.Load())
	for _, revoked := range [][]*x509.Certificate{chain(alice), chain(bob, east)} {
		if _, err := s.Identify(revoked); !errors.Is(err, ErrRevoked) {
			t.Errorf("%s: %v", revoked[0].Subject, err)
		}
	}
	if _, err := s.Named("alice"); err == nil {
		t.Error("alice counts without her certificate")
	}
}

func TestAPaddedChainIsRefused(t *testing.T) {
	a := newAuthority(t)
	_, alice := issue(a, Claims{User: "alice"})
	if _, err := open(t, Options{Authority: a}).Identify(slices.Repeat(chain(alice), 100)); err == nil {
		t.Error("it counts")
	}
}

func TestRevocationListsCoverLeavesAndIntermediates(t *testing.T) {
	root := newCA("root", nil)
	east, west := newCA("east", root), newCA("west", root)
	alice, bob := certify(person("alice"), east), certify(person("bob"), east)
	sameSerial := person("carol")
	sameSerial.SerialNumber = alice.Leaf.SerialNumber
	carol := certify(sameSerial, west)

	file := save(t, list(east, alice))
	s := open(t, Options{Authority: newAuthority(t), ClientCA: save(t, encodeCertificates(root.Leaf)), CRL: file})
	if _, err := s.Identify(chain(alice, east)); err == nil {
		t.Error("alice counts")
	}
	bobID, carolID := must(s.Identify(chain(bob, east))), must(s.Identify(chain(carol, west)))

	check(os.WriteFile(file, append(asPEM(list(east, alice)), asPEM(list(root, west))...), publicFile))
	check(s.Load())
	check(os.WriteFile(file, nil, publicFile))
	if s.Load() == nil {
		t.Error("an empty list was accepted")
	}
	if !s.Valid(bobID) || s.Valid(carolID) {
		t.Errorf("valid: bob %v, carol %v", s.Valid(bobID), s.Valid(carolID))
	}
}

func TestServerCertificateRenewsItselfIfTheKeyIsThere(t *testing.T) {
	for _, hasKey := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			a := newAuthority(t)
			check(a.EnsureServer("docker.example.com", []string{"docker.example.com", "192.0.2.1"}))
			if !hasKey {
				check(os.Remove(a.path(caKeyFile)))
			}
			time.Sleep(Year*2/3 - time.Hour)
			s := open(t, Options{Authority: a})
			first := s.Certificate()
			time.Sleep(2 * time.Hour)
			now := s.Certificate()
			if renewed := now.NotAfter.After(first.NotAfter); renewed != hasKey {
				t.Errorf("with key %v: renewed %v", hasKey, renewed)
			}
			for _, host := range []string{"localhost", "192.0.2.1", a.PreferredHost()} {
				if err := now.VerifyHostname(host); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestConcurrentIssuesOfOneNameLeaveOneWholeBundle(t *testing.T) {
	a := newAuthority(t)
	results := make(chan error)
	for range 8 {
		go func() {
			results <- a.Locked(func() error {
				_, err := a.Issue(Request{Claims: Claims{User: "alice"}, TTL: time.Hour})
				return err
			})
		}()
	}
	issued := 0
	for range 8 {
		if <-results == nil {
			issued++
		}
	}
	records := must(a.Current("alice"))
	pair := must(readKeyPair(a.path("users/alice", bundleCert), a.path("users/alice", bundleKey)))
	if issued != 1 || len(records) != 1 || records[0].Serial != serialOf(pair.Leaf) {
		t.Errorf("%d issued, records %+v", issued, records)
	}
}

func TestDamagedRecordStillRevokes(t *testing.T) {
	a := newAuthority(t)
	record, alice := issue(a, Claims{User: "alice"})
	check(a.Revoke(record))
	check(os.WriteFile(a.path(revokedDir, record.fileName()), nil, publicFile))
	if _, err := open(t, Options{Authority: a}).Identify(chain(alice)); err == nil {
		t.Error("alice counts")
	}
}

func TestADamagedRecordShutsOutOnlyItsOwnName(t *testing.T) {
	a := newAuthority(t)
	record, _ := issue(a, Claims{User: "a.b"})
	issue(a, Claims{User: "b"})
	s := open(t, Options{Authority: a})
	for _, content := range []string{"", "null", `{"user": "b", "expires": "2999-01-01T00:00:00Z"}`} {
		check(os.WriteFile(a.path(issuedDir, record.fileName()), []byte(content), publicFile))
		if id, err := s.Named("a.b"); err == nil {
			t.Errorf("%q passes for %+v", content, id)
		}
		must(s.Named("b"))
	}
}

func TestARestoredBackupUndoesNoRevocationOfAName(t *testing.T) {
	a := newAuthority(t)
	record, _ := issue(a, Claims{User: "alice"})
	check(a.Revoke(record))
	s := open(t, Options{Authority: a})
	check(os.Rename(a.path(revokedDir, record.fileName()), a.path(issuedDir, record.fileName())))
	check(s.Load())
	if _, err := s.Named("alice"); err == nil {
		t.Error("alice counts without her certificate")
	}
}

func TestACopyOfARecordHidesNoCertificate(t *testing.T) {
	a := newAuthority(t)
	record, _ := issue(a, Claims{User: "alice"})
	path := a.path(issuedDir, record.fileName())
	check(os.Link(path, strings.TrimSuffix(path, recordSuffix)+".sync-conflict.json"))
	if own := must(a.Current("alice")); len(own) != 1 || own[0].Serial != record.Serial {
		t.Fatalf("alice has %+v", own)
	}
	check(a.Revoke(must(a.RecordsOf("alice.sync-conflict"))[0]))
	if own := must(a.Current("alice")); len(own) != 0 {
		t.Errorf("the gateway refuses that serial, yet alice has %+v", own)
	}
}

func TestEveryNameThatCanBeIssuedCanBeRevoked(t *testing.T) {
	a := newAuthority(t)
	for _, name := range []string{"a.json", "a.", "a.b@c.d", "a b", "*", "%s", strings.Repeat("界", maxName),
		strings.Repeat("😀", maxUserBytes/4)} {
		record, cert := issue(a, Claims{User: name})
		own := must(a.Current(name))
		if len(own) != 1 || own[0].Serial != record.Serial {
			t.Fatalf("%q has %+v", name, own)
		}
		check(a.Revoke(own[0]))
		if _, err := open(t, Options{Authority: a}).Identify(chain(cert)); !errors.Is(err, ErrRevoked) {
			t.Errorf("%q: %v", name, err)
		}
	}
}

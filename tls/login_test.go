package tls

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
)

func newLogin(user string, byToken bool) *Record {
	return &Record{
		Claims: Claims{User: user, Groups: []string{"dev"}}, Serial: NewSerial(), Issued: time.Now(),
		Login: &Login{ByToken: byToken, Namespaces: []string{"web"}},
	}
}

// renew issues a login's certificate. One with a negative life has expired.
func renew(a *Authority, r *Record, life time.Duration) []*x509.Certificate {
	key, _, err := newKey()
	check(err)
	return must(a.IssueLogin(r, key.Public(), life, 0))
}

func TestAConnectionOutlivesItsCertificateOnlyInALikeRenewal(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Authority, *Record)
		valid  bool
	}{
		"the same claims":   {func(*Authority, *Record) {}, true},
		"other groups":      {func(_ *Authority, r *Record) { r.Groups = nil }, false},
		"another namespace": {func(_ *Authority, r *Record) { r.Login.Namespaces = []string{"db"} }, false},
		"a revoked login":   {func(a *Authority, r *Record) { check(a.Revoke(*r)) }, false},
		"a revoked user":    {func(a *Authority, r *Record) { check(a.RevokeUser(r.User)) }, false},
	} {
		a, r := newAuthority(t), newLogin("web/alice", true)
		s := open(t, Options{Authority: a})
		old := renew(a, r, -time.Minute)
		id := must(s.Holder(old))
		if s.Valid(id) {
			t.Errorf("%s: valid without a renewal", name)
		}
		c.change(a, r)
		renew(a, r, time.Hour)
		check(s.Load())
		if _, err := s.Resume(old); s.Valid(id) != c.valid || (err == nil) != c.valid {
			t.Errorf("%s: valid is %v, and resuming gives %v", name, s.Valid(id), err)
		}
		if _, err := s.Identify(old); err == nil {
			t.Errorf("%s: the old certificate opens a new connection", name)
		}
	}
}

func TestOnlyItsHolderLearnsThatACertificateHasExpired(t *testing.T) {
	a, r := newAuthority(t), newLogin("alice", false)
	s := open(t, Options{Authority: a})
	told := func(chain []*x509.Certificate) bool {
		_, err := s.Identify(chain)
		return errors.As(err, new(*ExpiredError))
	}
	own, foreign := renew(a, r, -time.Minute), renew(newAuthority(t), newLogin("alice", false), -time.Minute)
	if !told(own) || told(foreign) {
		t.Errorf("told of its own: %v, and of another CA's: %v", told(own), told(foreign))
	}
	check(a.Revoke(*r))
	check(s.Load())
	if told(own) {
		t.Error("the holder of a revoked certificate is told to renew it")
	}
}

func TestSweepKeepsWhatStillMatters(t *testing.T) {
	a := newAuthority(t)
	issue(a, Claims{User: "bundle"})
	for _, c := range []struct {
		user             string
		byToken, revoked bool
		life             time.Duration
	}{
		{"invited", false, false, -time.Minute},
		{"invited", false, true, -time.Minute},
		{"oidc:job", true, false, -time.Minute},
		{"oidc:job", true, true, -time.Minute},
		{"oidc:live", true, false, time.Hour},
		{"oidc:live", true, true, time.Hour},
	} {
		r := newLogin(c.user, c.byToken)
		renew(a, r, c.life)
		if c.revoked {
			check(a.Revoke(*r))
		}
	}
	check(a.SweepLogins(time.Now()))
	var left []string
	for _, r := range must(a.Records()) {
		left = append(left, fmt.Sprint(r.User, " ", r.Revoked))
	}
	if want := []string{"bundle false", "invited true", "oidc:live false", "oidc:live true"}; !slices.Equal(left, want) {
		t.Errorf("got %q, want %q", left, want)
	}
}

func TestTheGraceKeepsOnlyAnInvitedUsersSockets(t *testing.T) {
	for _, byToken := range []bool{false, true} {
		a, r := newAuthority(t), newLogin("alice", byToken)
		s := open(t, Options{Authority: a})
		key, _, err := newKey()
		check(err)
		expired := must(a.IssueLogin(r, key.Public(), -time.Minute, time.Hour))
		if _, err := s.Resume(expired); errors.Is(err, ErrExpired) != byToken {
			t.Errorf("by token is %v, and resuming gives %v", byToken, err)
		}
	}
}

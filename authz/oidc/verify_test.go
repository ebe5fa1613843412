package oidc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-jose/go-jose/v4"
	"go.yaml.in/yaml/v3"
	"golang.org/x/time/rate"
)

// scripted is a provider for faults, and for claims that a real one would not sign.
type scripted struct {
	*httptest.Server
	key      atomic.Pointer[jose.JSONWebKey]
	fault    atomic.Pointer[http.HandlerFunc]
	fetches  atomic.Int64
	issuers  Issuers
	verifier Verifier
}

const plainMappings = `claimMappings: {username: {claim: sub, prefix: "oidc:"}, groups: {claim: groups, prefix: "oidc:"}}`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newScripted(t *testing.T, settings string) *scripted {
	t.Helper()
	p := &scripted{}
	p.rotate(t)
	p.Server = httptest.NewTLSServer(p)
	t.Cleanup(p.Close)
	var config Config
	config.Issuer.URL = p.URL
	config.Issuer.Audiences = []string{"dockgate"}
	config.Issuer.CertificateAuthority = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw}))
	check(t, yaml.Unmarshal([]byte(settings), &config))
	var err error
	p.issuers, err = Compile([]Config{config})
	check(t, err)
	return p
}

func (p *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/keys" {
		_ = json.NewEncoder(w).Encode(map[string]any{"keys": []any{map[string]string{"kty": "new"}, p.key.Load().Public()}})
		return
	}
	p.fetches.Add(1)
	if fault := p.fault.Load(); fault != nil {
		(*fault)(w, r)
		return
	}
	fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
}

func (p *scripted) fail(fault http.HandlerFunc) { p.fault.Store(&fault) }

func (p *scripted) rotate(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	p.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text()})
}

// token has the usual claims, with changes. Nil takes a claim away.
func (p *scripted) token(t *testing.T, changes claims) string {
	t.Helper()
	c := claims{"iss": p.URL, "aud": "dockgate", "sub": "alice", "iat": time.Now().Unix(), "exp": time.Now().Unix() + 3600}
	maps.Copy(c, changes)
	maps.DeleteFunc(c, func(_ string, value any) bool { return value == nil })
	payload, err := json.Marshal(c)
	check(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.key.Load()}, nil)
	check(t, err)
	signed, err := signer.Sign(payload)
	check(t, err)
	text, err := signed.CompactSerialize()
	check(t, err)
	return text
}

// expect looks for want in "USER GROUP…." or in the error.
func (p *scripted) expect(t *testing.T, token, want string) {
	t.Helper()
	id, err := p.verifier.Verify(t.Context(), p.issuers, token)
	got := strings.Join(append([]string{id.Name}, id.Groups...), " ") + "."
	if err != nil {
		got = err.Error()
	}
	if !strings.Contains(got, want) {
		t.Errorf("got %.300q, want %q", got, want)
	}
}

func (p *scripted) keys() *keySet { return p.verifier.keysOf(p.issuers[0], p.issuers) }

func TestClaimsBecomeAUser(t *testing.T) {
	const email = `claimMappings: {username: {claim: email, prefix: "oidc:"}}`
	const expressions = `
claimValidationRules: [{claim: hd, requiredValue: example.com}, {expression: "claims.exp - claims.iat <= 7200", message: too long a life}]
claimMappings:
  username: {expression: "claims.sub + '-x'", prefix: "u:"}
  groups: {expression: "claims.?roles.orValue('').split(',')", prefix: "g:"}
userValidationRules: [{expression: "!('g:guest' in user.groups)"}]`
	var many []string
	for i := range 1000 {
		many = append(many, fmt.Sprintf("%036d", i))
	}
	now := time.Now().Unix()
	for _, c := range []struct {
		settings string
		claims   claims
		want     string
	}{
		{plainMappings, nil, "oidc:alice."},
		{plainMappings, claims{"aud": []string{"other", "dockgate"}, "groups": "one"}, "oidc:alice oidc:one."},
		{plainMappings, claims{"sub": "admin", "groups": []string{"system:masters", "", "unix:root"}}, "oidc:admin oidc:system:masters oidc:unix:root."},
		{plainMappings, claims{"sub": "a\nb ", "groups": []string{`CORP\x`}}, "oidc:a%0Ab%20 oidc:CORP%5Cx."},
		{plainMappings, claims{"groups": many[:200]}, many[199] + "."},
		{plainMappings, claims{"groups": many}, "1000 groups do not fit"},
		{plainMappings, claims{"groups": []any{"a", 1}}, "nor a list of strings"},
		{plainMappings, claims{"_claim_names": claims{"groups": "s"}, "_claim_sources": claims{"s": claims{}}}, "left the groups out"},
		{plainMappings, claims{"sub": ""}, "gives no user name"},
		{plainMappings, claims{"aud": nil}, "its audience"},
		{plainMappings, claims{"exp": nil}, "expired"},
		{plainMappings, claims{"iat": nil}, `no claim "iat"`},
		{plainMappings, claims{"iat": now + 1800}, "in the future"},
		{plainMappings, claims{"nbf": now + 1800}, "not before"},
		{plainMappings, claims{"iat": now - 3601}, "older than the certificateTTL"},
		{email, claims{"email": "a@example.com"}, "oidc:a@example.com."},
		{email, claims{"email": "a@example.com", "email_verified": true}, "oidc:a@example.com."},
		{email, claims{"email": "a@example.com", "email_verified": false}, "not verified"},
		{email, claims{"email": "a@example.com", "email_verified": "true"}, "not verified"},
		{email, claims{"email": 7}, "gives no user name"},
		{expressions, claims{"hd": "example.com", "roles": "b,a,b"}, "u:alice-x g:a g:b."},
		{expressions, claims{"hd": "example.com"}, "u:alice-x."},
		{expressions, claims{"hd": "example.com", "roles": 1}, "resulted in error"},
		{expressions, claims{"hd": "example.com", "roles": "guest"}, "fails the rule"},
		{expressions, claims{"hd": "example.com", "exp": now + 86400}, "too long a life"},
		{expressions, claims{"hd": "example.org"}, `claim "hd"`},
		{expressions, nil, `claim "hd"`},
	} {
		p := newScripted(t, c.settings)
		p.expect(t, p.token(t, c.claims), c.want)
	}
}

func TestTimesCountFromTheToken(t *testing.T) {
	p := newScripted(t, plainMappings)
	issued := time.Now().Unix() - 600
	id, err := p.verifier.Verify(t.Context(), p.issuers, p.token(t, claims{"iat": issued, "auth_time": issued - 50}))
	check(t, err)
	if id.Expires.Unix() != issued+3600 || id.SignedIn.Unix() != issued-50 {
		t.Errorf("issued at %v: %+v", time.Unix(issued, 0), id)
	}
}

func TestNoTwoNamesGetOneSpelling(t *testing.T) {
	long := "ci:" + strings.Repeat("é/", 200)
	names := []string{long, long + "x", spell(long), `ci:a\b`, spell(`ci:a\b`), "ci:a", "ci:a ", "ci:a\u200b"}
	var spelled []string
	for _, name := range names {
		got := spell(name)
		if len(got) > maxNameBytes || !utf8.ValidString(got) || prefixOf(got) != "ci:" || slices.Contains(spelled, got) {
			t.Errorf("%q becomes %q", name, got)
		}
		spelled = append(spelled, got)
	}
}

func TestBadTokensCauseFewFetches(t *testing.T) {
	p := newScripted(t, plainMappings)
	forged := newScripted(t, plainMappings).token(t, claims{"iss": p.URL})
	start := time.Now()
	for range 100 {
		p.expect(t, forged, "no key of the provider")
	}
	if limit := fetchBurst + int64(time.Since(start)/fetchInterval); p.fetches.Load() > limit {
		t.Errorf("%d fetches, want at most %d", p.fetches.Load(), limit)
	}
	p.expect(t, p.token(t, nil), "oidc:alice.")
}

func TestWithdrawnKeyStopsCounting(t *testing.T) {
	p := newScripted(t, plainMappings)
	old := p.token(t, nil)
	p.expect(t, old, "oidc:alice.")
	p.rotate(t)
	p.keys().fetched = time.Now().Add(-maxKeyAge)
	p.expect(t, old, "no key of the provider")
}

func TestFaultyProviderIsUnavailableAndRecovers(t *testing.T) {
	p := newScripted(t, plainMappings)
	p.keys().fetches.SetLimit(rate.Inf)
	for name, fault := range map[string]http.HandlerFunc{
		"status":   http.NotFound,
		"too long": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(" ", maxDocument), "{}") },
		"another issuer": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"issuer": "https://%s/other", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
		},
		"plain keys": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "http://%[1]s/keys"}`, r.Host)
		},
	} {
		p.fail(fault)
		if _, err := p.verifier.Verify(t.Context(), p.issuers, p.token(t, nil)); !errors.Is(err, ErrUnavailable) {
			t.Errorf("%s: %v", name, err)
		}
	}
	p.fault.Store(nil)
	p.expect(t, p.token(t, nil), "oidc:alice.")
}

func TestHangingProviderHoldsUpNoOther(t *testing.T) {
	hanging := newScripted(t, plainMappings)
	p := newScripted(t, strings.ReplaceAll(plainMappings, "oidc:", "ci:"))
	p.issuers = append(p.issuers, hanging.issuers...)
	asked, release, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	hanging.fail(func(http.ResponseWriter, *http.Request) {
		close(asked)
		<-release
	})
	token := hanging.token(t, nil)
	go func() {
		defer close(done)
		p.expect(t, token, "cannot reach the provider")
	}()
	<-asked
	p.expect(t, p.token(t, nil), "ci:alice.")
	close(release)
	<-done
}

func TestDiscoveryURLReplacesTheIssuersAddress(t *testing.T) {
	p := newScripted(t, plainMappings)
	p.issuers[0].URL = "https://id.example.com"
	p.issuers[0].DiscoveryURL = p.URL + "/inside"
	p.fail(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://id.example.com", "jwks_uri": "https://%s/keys"}`, r.Host)
	})
	p.expect(t, p.token(t, claims{"iss": "https://id.example.com"}), "oidc:alice.")
}

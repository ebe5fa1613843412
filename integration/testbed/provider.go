package testbed

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/oauth2"
)

// Provider is a real OIDC provider: the example server of zitadel/oidc. Its clients are "dockgate",
// "other", and "expired", whose ID tokens are over when they are made.
type Provider struct {
	URL     string
	CA      string   // in PEM
	Process *Process // the latest

	dir string
}

// NewProvider starts a provider without users for this test.
func NewProvider(t testing.TB) *Provider {
	t.Helper()
	Require(t, "provider")
	p := &Provider{URL: "https://127.0.0.1:" + Port(), dir: NewPKI(t).Server(t, "127.0.0.1")}
	ca, err := os.ReadFile(filepath.Join(p.dir, "ca.pem"))
	Check(t, err)
	p.CA = string(ca)
	p.Start(t)
	return p
}

// Start runs the provider, with a new signing key and no refresh tokens.
func (p *Provider) Start(t testing.TB) {
	t.Helper()
	address := strings.TrimPrefix(p.URL, "https://")
	p.Process = Command(filepath.Join(CachePath(t, "provider"), "provider"), address, p.dir).Start(t)
	p.Process.Until(t, "listen", func() bool { return Listening(address) })
}

// SetUser adds a user, or replaces the claims of their later tokens. The name is their "sub".
func (p *Provider) SetUser(t testing.TB, name string, claims map[string]any) {
	t.Helper()
	text, err := json.Marshal(claims)
	Check(t, err)
	Check(t, atomicwriter.WriteFile(filepath.Join(p.dir, name+".json"), text, 0o600))
}

// RemoveUser is what the company does when someone leaves.
func (p *Provider) RemoveUser(t testing.TB, name string) {
	t.Helper()
	Check(t, os.Remove(filepath.Join(p.dir, name+".json")))
}

// RotateKey replaces the signing key, and withdraws the old one.
func (p *Provider) RotateKey(t testing.TB) {
	t.Helper()
	from := len(p.Process.Stderr())
	p.Process.Signal(t, syscall.SIGHUP)
	p.Process.Until(t, "replace its key", func() bool { return strings.Contains(p.Process.Stderr()[from:], "replaced the signing key") })
}

// browser keeps cookies, and follows redirects within the provider.
func (p *Provider) browser() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(p.CA))
	jar, _ := cookiejar.New(nil) // it never fails
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	stay := func(next *http.Request, _ []*http.Request) error {
		if !strings.HasPrefix(next.URL.String(), p.URL) {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return &http.Client{Transport: transport, Jar: jar, CheckRedirect: stay, Timeout: Patience}
}

// visit gets a page, or with a form posts it. It returns the text, and the address after any redirects.
func visit(t testing.TB, browser *http.Client, address string, form url.Values) (string, *url.URL) {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, address, nil)
	if form != nil {
		request, err = http.NewRequest(http.MethodPost, address, strings.NewReader(form.Encode()))
	}
	Check(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	reply, err := browser.Do(request)
	Check(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	Check(t, err)
	if reply.StatusCode >= http.StatusBadRequest {
		t.Fatalf("%s: %s: %s", reply.Request.URL, reply.Status, page)
	}
	if next, err := reply.Location(); err == nil {
		return string(page), next
	}
	return string(page), reply.Request.URL
}

// SignIn does what a person does on the page of the browser flow. It returns the address that the
// browser is then sent back to.
func (p *Provider) SignIn(t testing.TB, page, user string) *url.URL {
	t.Helper()
	browser := p.browser()
	_, form := visit(t, browser, page, nil)
	fields := url.Values{"id": {form.Query().Get("authRequestID")}, "username": {user}, "password": {"secret"}}
	_, back := visit(t, browser, p.URL+"/login/username", fields)
	return back
}

// AnswerDevice does what a person does on the page of the device flow. The action is "allowed" or "denied".
func (p *Provider) AnswerDevice(t testing.TB, page, user, action string) {
	t.Helper()
	browser := p.browser()
	_, form := visit(t, browser, page, nil)
	fields := url.Values{"user_code": {form.Query().Get("user_code")}, "username": {user}, "password": {"secret"}}
	visit(t, browser, p.URL+"/device/login", fields)
	visit(t, browser, p.URL+"/device/confirm?action="+action, nil)
}

// Token returns an ID token whose audience is the client.
func (p *Provider) Token(t testing.TB, client, user string, options ...oauth2.AuthCodeOption) string {
	t.Helper()
	config := oauth2.Config{ClientID: client, RedirectURL: "http://127.0.0.1/callback", Scopes: []string{"openid"}}
	config.Endpoint.AuthURL = p.URL + "/auth"
	proof := oauth2.GenerateVerifier()
	end := p.SignIn(t, config.AuthCodeURL("state", append(options, oauth2.S256ChallengeOption(proof))...), user)
	text, _ := visit(t, p.browser(), p.URL+"/oauth/token", url.Values{
		"grant_type": {"authorization_code"}, "code": {end.Query().Get("code")}, "code_verifier": {proof},
		"client_id": {client}, "redirect_uri": {config.RedirectURL},
	})
	var tokens struct {
		ID string `json:"id_token"`
	}
	Check(t, json.Unmarshal([]byte(text), &tokens))
	return tokens.ID
}

// Keys returns the provider's JSON Web Key Set.
func (p *Provider) Keys(t testing.TB) []byte {
	t.Helper()
	text, _ := visit(t, p.browser(), p.URL+"/keys", nil)
	return []byte(text)
}

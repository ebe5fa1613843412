package integration

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/oauth2"

	"dockgate/integration/testbed"
)

// byToken prepares a login on a new machine.
func (c *company) byToken(t *testing.T, token string) *testbed.Cmd {
	t.Helper()
	return newNewcomer(t, c.Gateway).paste(c.line, "--token-file", "-").WithStdin(token + "\n")
}

func (c *company) jobToken(t *testing.T, branch, protected string) string {
	t.Helper()
	job := testbed.Name("job")
	c.ci.SetUser(t, job, map[string]any{"project_path": "acme/shop", "ref": branch, "ref_protected": protected})
	return c.ci.Token(t, "dockgate", job)
}

func TestOIDCJobLogsInWithATokenFile(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	file := filepath.Join(testbed.Files(t, map[string]string{"token": c.jobToken(t, "release/1", "true")}), "token")
	job := joinBy(t, c.Gateway, c.line, "--token-file", file)
	if self := job.self(t); self.User != "ci:acme/shop:release/1" || self.Namespace != shopNamespace || time.Until(job.expiry(t)) > time.Hour {
		t.Errorf("logged in as %+v", self)
	}
	job.Docker(t, "volume", "rm", job.Docker(t, "volume", "create", testbed.Name("cache")))

	first := job.expiry(t)
	testbed.Eventually(t, "a later second", func() bool { return time.Until(first) < time.Hour-2*time.Second })
	job.dockgate("login").OK(t)
	if again := job.expiry(t); again.After(first) {
		t.Errorf("the same token moved the end from %v to %v", first, again)
	}
	testbed.Check(t, os.WriteFile(file, []byte(c.jobToken(t, "release/1", "true")), 0o600))
	job.dockgate("login").OK(t)
	if !job.expiry(t).After(first) {
		t.Error("a fresh token did not move the end")
	}
	testbed.Check(t, os.WriteFile(file, []byte(c.jobToken(t, "main", "true")), 0o600))
	job.dockgate("login").Fails(t, "a token of the same user")

	long := newNewcomer(t, c.Gateway)
	long.paste(c.line, "--token-file", "-").WithStdin(c.jobToken(t, strings.Repeat("feature/", 40), "true")).OK(t)
	name := long.self(t).User
	c.Run(t, "user", "revoke", name)
	long.Refused(t, "Unauthorized", "ps")
}

func TestOIDCJobGetsANamespaceByGrant(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	project, namespace := testbed.Name("acme/app"), testbed.Name("app")
	c.ci.SetUser(t, namespace, map[string]any{"project_path": project, "ref": "main", "ref_protected": "true"})
	token := c.ci.Token(t, "dockgate", namespace)
	c.byToken(t, token).Fails(t, "is in no namespace")
	c.Run(t, "grant", "ci:"+project+":main", "--role", "edit", "--namespace", namespace)
	if printed := c.byToken(t, token).OK(t); !strings.Contains(printed, "in the namespace "+namespace) {
		t.Errorf("login printed: %s", printed)
	}
	for _, want := range []string{`"dockgate/issuer":"` + c.ci.URL, `"dockgate/subject":"` + namespace} {
		testbed.Eventually(t, "the audit log has "+want, func() bool { return strings.Contains(c.Stdout(), want) })
	}
}

func TestOIDCBadTokensAreRefused(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	alice, unverified := c.hire(t, "staff"), testbed.Name("bob")
	c.people.SetUser(t, unverified, map[string]any{"email": "bob@example.com", "email_verified": false, "groups": "staff"})
	stranger := testbed.NewProvider(t)
	stranger.SetUser(t, alice.account, map[string]any{"email": alice.account + "@example.com", "groups": "staff"})
	good := c.people.Token(t, "dockgate", alice.account)
	parts := strings.Split(good, ".")
	jobParts := strings.Split(c.jobToken(t, "main", "true"), ".")

	var keys jose.JSONWebKeySet
	testbed.Check(t, json.Unmarshal(c.people.Keys(t), &keys))
	public, err := x509.MarshalPKIXPublicKey(keys.Keys[0].Key)
	testbed.Check(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	unsigned := func(algorithm string) string {
		return encode([]byte(`{"alg":"`+algorithm+`","kid":"`+keys.Keys[0].KeyID+`"}`)) + "." + parts[1]
	}
	mac := hmac.New(sha256.New, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))
	mac.Write([]byte(unsigned("HS256")))

	for want, token := range map[string]string{
		"its audience is":             c.people.Token(t, "other", alice.account),
		"lists its issuer":            stranger.Token(t, "dockgate", alice.account),
		"it expired at":               c.people.Token(t, "expired", alice.account),
		`its algorithm is "none"`:     unsigned("none") + ".",
		`its algorithm is "HS256"`:    unsigned("HS256") + "." + encode(mac.Sum(nil)),
		"no key of the provider":      jobParts[0] + "." + parts[1] + "." + jobParts[2],
		"address is not verified":     c.people.Token(t, "dockgate", unverified),
		"only protected branches":     c.jobToken(t, "mine", "false"),
		"not a signed JWT":            "a.b.c",
		"is empty":                    "",
		"does not hold an ID token":   `{"value": "` + good + `"}`,
		"holds more than an ID token": strings.Repeat("a", 100_000),
	} {
		c.byToken(t, token).Fails(t, want)
	}
	if shown := alice.paste(c.line, "--token-file", good).Fails(t, "not the token itself"); strings.Contains(shown.Output(), parts[2]) {
		t.Errorf("the token is printed: %v", shown)
	}
	if list := c.Run(t, "user", "list"); strings.Contains(list, alice.user) || strings.Contains(list, "bob@") || strings.Contains(list, ":mine") {
		t.Errorf("a refused token has left a record:\n%s", list)
	}
	c.byToken(t, good).OK(t)
}

func TestOIDCTokenLogsInOnlyTheMachineThatAskedForIt(t *testing.T) {
	t.Parallel()
	c := newCompany(t, "1h")
	alice := c.hire(t, "staff")
	login, nextPage := withBrowser(t, alice.paste(c.line, "--no-background"))
	page, err := url.Parse(nextPage())
	testbed.Check(t, err)
	bound := c.people.Token(t, "dockgate", alice.account, oauth2.SetAuthURLParam("nonce", page.Query().Get("nonce")))
	c.byToken(t, bound).Fails(t, "sign-in of another machine")

	comeBack(t, c.people.SignIn(t, page.String(), alice.account))
	wantEnd(t, login.Wait(t), 0, "Logged in")
	alice.dockgate("login").OK(t) // a refreshed token need not have the nonce
	alice.Docker(t, "ps")

	// Another gateway gets her tokens only for a client of its own.
	text, err := os.ReadFile(c.PolicyFile("company.yaml"))
	testbed.Check(t, err)
	other := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"company.yaml": string(text)}})
	line := other.Run(t, "invite", "--oidc")
	alice.paste(line, "--no-background").Fails(t, "could act as you at")
	other.WritePolicy(t, "company.yaml", strings.NewReplacer("id: dockgate", "id: other", "[dockgate,", "[other,").Replace(string(text)))
	wantEnd(t, c.signIn(t, alice, alice.paste(line, "--no-background")), 0, "Logged in")
}

func TestOIDCProviderGoesDownAndChangesKeys(t *testing.T) {
	t.Parallel()
	c := newCompany(t, "1h")
	alice := c.hire(t, "staff")
	token := c.people.Token(t, "dockgate", alice.account)

	c.people.Process.Signal(t, syscall.SIGSTOP)
	waiting := c.byToken(t, token).Start(t)
	c.byToken(t, c.jobToken(t, "main", "true")).OK(t)
	c.Admin(t).Docker(t, "ps")
	wantEnd(t, waiting.Wait(t), 1, "the gateway cannot reach the provider "+c.people.URL)
	c.people.Process.Signal(t, syscall.SIGCONT)
	c.byToken(t, token).OK(t)
	c.logIn(t, alice, "--no-background")

	c.people.RotateKey(t)
	alice.dockgate("login").OK(t)
	c.byToken(t, token).Fails(t, "no key of the provider")

	c.people.Process.Kill()
	c.Stop(t)
	c.Start(t)
	alice.dockgate("login").Fails(t, "cannot reach the provider "+c.people.URL)
	alice.Docker(t, "ps")
	c.byToken(t, token).Fails(t, "the gateway cannot reach the provider")
	c.people.Start(t)
	wantEnd(t, c.signIn(t, alice, alice.dockgate("login")), 0, "invalid_grant") // it has lost its refresh tokens
	alice.Docker(t, "ps")
}

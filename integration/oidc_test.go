package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dockgate/authz"
	"dockgate/integration/testbed"
)

// company is a gateway, the provider at which its people sign in, and its CI system.
type company struct {
	*testbed.Gateway
	people, ci *testbed.Provider
	line       string // what everyone runs
}

const companyPolicy = `
kind: AuthenticationConfiguration
jwt:
- issuer: {url: %q, certificateAuthority: %q, audiences: [dockgate, expired], audienceMatchPolicy: MatchAny}
  client: {id: dockgate}
  certificateTTL: %s
  claimMappings:
    username: {claim: email, prefix: "oidc:"}
    groups: {claim: groups, prefix: "oidc:"}
- issuer: {url: %q, certificateAuthority: %q, audiences: [dockgate]}
  claimValidationRules:
  - {expression: "claims.ref_protected == 'true'", message: only protected branches may use Docker}
  claimMappings:
    username: {expression: "claims.project_path + ':' + claims.ref", prefix: "ci:"}
    groups: {claim: project_path, prefix: "ci:"}
---
kind: NamespaceTemplate
metadata: {name: staff}
spec: {personalFor: [{kind: Group, name: "oidc:staff"}]}
---
kind: Namespace
metadata: {name: %[6]s}
---
kind: RoleBinding
metadata: {name: team, namespace: %[6]s}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: Group, name: "oidc:shop"}, {kind: Group, name: "ci:acme/shop"}]
---
kind: ClusterRoleBinding
metadata: {name: everyone}
roleRef: {kind: ClusterRole, name: view}
subjects: [{kind: Group, name: "system:authenticated"}]
`

// shopNamespace is the team's.
const shopNamespace = "oidc-shop"

func newCompany(t testing.TB, ttl string) *company {
	t.Helper()
	c := &company{people: testbed.NewProvider(t), ci: testbed.NewProvider(t)}
	text := fmt.Sprintf(companyPolicy, c.people.URL, c.people.CA, ttl, c.ci.URL, c.ci.CA, shopNamespace)
	c.Gateway = testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"company.yaml": text}})
	c.line = c.Run(t, "invite", "--oidc")
	return c
}

var oneCompany testbed.Shared[company]

func sharedCompany(t *testing.T) *company {
	t.Helper()
	testbed.SharedEngine(t)
	testbed.Require(t, "provider")
	c := oneCompany.Get(t, func(t testing.TB) *company { return newCompany(t, "12h") })
	c.CheckLogAfter(t)
	return c
}

// employee is someone at the provider, with a machine.
type employee struct {
	newcomer
	account, user string // their names at the provider and at the gateway
}

func (c *company) hire(t *testing.T, groups ...string) employee {
	t.Helper()
	account := testbed.Name("alice")
	e := employee{newNewcomer(t, c.Gateway), account, "oidc:" + account + "@example.com"}
	c.setGroups(t, e, groups...)
	return e
}

func (c *company) setGroups(t *testing.T, e employee, groups ...string) {
	t.Helper()
	c.people.SetUser(t, e.account, map[string]any{"email": e.account + "@example.com", "email_verified": true, "groups": groups})
}

// withBrowser starts a login on a machine that has a browser. Each call of nextPage waits until it opens one.
func withBrowser(t *testing.T, command *testbed.Cmd) (login *testbed.Process, nextPage func() string) {
	t.Helper()
	browser := filepath.Join(testbed.Files(t, map[string]string{"browser": `echo "$1" >>"$0.pages"`, "browser.pages": ""}), "browser")
	login = command.WithEnv("BROWSER=sh " + browser).Start(t)
	seen := 0
	return login, func() string {
		t.Helper()
		var pages []string
		login.Until(t, "open a page", func() bool {
			text, err := os.ReadFile(browser + ".pages")
			testbed.Check(t, err)
			pages = strings.Fields(string(text))
			return len(pages) > seen
		})
		seen++
		return pages[seen-1]
	}
}

// comeBack is the browser's last step.
func comeBack(t *testing.T, address *url.URL) (status int) {
	t.Helper()
	reply, err := http.Get(address.String())
	testbed.Check(t, err)
	testbed.Check(t, reply.Body.Close())
	return reply.StatusCode
}

// signIn runs a command that needs the person once in the browser.
func (c *company) signIn(t *testing.T, e employee, command *testbed.Cmd) testbed.Result {
	t.Helper()
	login, nextPage := withBrowser(t, command)
	comeBack(t, c.people.SignIn(t, nextPage(), e.account))
	return login.Wait(t)
}

func (c *company) logIn(t *testing.T, e employee, flags ...string) {
	t.Helper()
	wantEnd(t, c.signIn(t, e, e.paste(c.line, flags...)), 0, "Logged in")
}

func wantEnd(t *testing.T, result testbed.Result, code int, text string) {
	t.Helper()
	if result.Code != code || !strings.Contains(result.Output(), text) {
		t.Fatalf("want exit code %d and %q, got %v", code, text, result)
	}
}

func withParameter(t *testing.T, address, name, value string) *url.URL {
	t.Helper()
	changed, err := url.Parse(address)
	testbed.Check(t, err)
	query := changed.Query()
	query.Set(name, value)
	changed.RawQuery = query.Encode()
	return changed
}

func (n newcomer) expiry(t *testing.T) time.Time {
	t.Helper()
	expires, err := time.Parse(time.RFC3339, n.self(t).Expires)
	testbed.Check(t, err)
	return expires
}

func TestOIDCBrowserLoginRunsAContainerInAPersonalNamespace(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	groups := []string{"staff", "shop", "system:masters"}
	for i := range 200 { // as many as large providers send
		groups = append(groups, fmt.Sprintf("%036d", i))
	}
	alice := c.hire(t, groups...)
	c.logIn(t, alice, "--no-background")

	personal := authz.PersonalNamespace(alice.user)
	if self := alice.self(t); self.User != alice.user || self.Namespace != personal || time.Until(alice.expiry(t)) > 12*time.Hour {
		t.Errorf("logged in as %+v", self)
	}
	alice.Command("load").WithStdin(c.Engine.Raw(t).Try(t, "save", testbed.Image).Stdout).OK(t)
	name := testbed.Name("hello")
	if got := alice.Docker(t, "run", "--pull", "never", "--network", "none", "--name", name, testbed.Image, "echo", "hi"); got != "hi" {
		t.Errorf("the container printed %q", got)
	}
	if stored := c.Engine.Raw(t).Docker(t, "ps", "--all", "--filter", "name="+name, "--format", "{{.Names}}"); !strings.Contains(stored, personal) {
		t.Errorf("the daemon has the container as %q", stored)
	}
	if found := alice.Docker(t, "--context", contextOf(c.Gateway, shopNamespace), "ps", "--all"); strings.Contains(found, name) {
		t.Errorf("the team's namespace has the container:\n%s", found)
	}
	alice.Docker(t, "rm", name)
	privileged := testbed.Name("root") // the provider's system:masters is not the gateway's
	alice.Refused(t, "privileged", "create", "--pull", "never", "--privileged", "--name", privileged, testbed.Image)
	c.Engine.NeverSaw(t, "POST", privileged)

	modes := testbed.Command("sh", "-c", `grep -rl refreshToken "$0" | xargs stat -c %a`, alice.Config).OK(t)
	if modes != "600" || strings.Contains(c.Stdout()+c.Log(), "eyJ") {
		t.Errorf("the refresh token's file has mode %q, or a log has an ID token", modes)
	}

	// Two renewals, as the provider replaces the refresh token at each.
	alice.dockgate("login").OK(t)
	c.setGroups(t, alice, "staff")
	alice.dockgate("login").OK(t)
	if contexts := alice.contexts(t); slices.Contains(contexts, contextOf(c.Gateway, shopNamespace)) || len(contexts) != 2 {
		t.Errorf("after leaving the team, the contexts are %v", contexts)
	}
}

func TestOIDCBrowserFlowTakesOnlyItsOwnSignIn(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	alice := c.hire(t, "staff")
	for _, change := range []struct{ parameter, want string }{{"nonce", "another sign-in"}, {"code_challenge", "invalid_grant"}} {
		login, nextPage := withBrowser(t, alice.paste(c.line, "--no-background"))
		back := c.people.SignIn(t, withParameter(t, nextPage(), change.parameter, strings.Repeat("a", 43)).String(), alice.account)
		if status := comeBack(t, withParameter(t, back.String(), "state", "other")); status != http.StatusBadRequest {
			t.Errorf("another state gets %d", status)
		}
		comeBack(t, back)
		wantEnd(t, login.Wait(t), 1, change.want)
	}
	if contexts := alice.contexts(t); len(contexts) != 1 {
		t.Errorf("the contexts are %v", contexts)
	}
}

func TestOIDCDeviceFlow(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	answer := func(e employee, command *testbed.Cmd, action string) *testbed.Process {
		login := command.Start(t)
		login.WaitFor(t, "user_code=")
		words := strings.Fields(login.Stderr())
		c.people.AnswerDevice(t, words[len(words)-1], e.account, action)
		return login
	}
	alice, bob := c.hire(t, "staff"), c.hire(t, "staff")
	withoutBrowser := answer(alice, alice.paste(c.line, "--no-background"), "allowed")
	byChoice := answer(bob, bob.paste(c.line, "--device").WithEnv("BROWSER=true"), "denied")

	wantEnd(t, withoutBrowser.Wait(t), 0, "as "+alice.user)
	alice.dockgate("login").OK(t)
	alice.Docker(t, "ps")
	wantEnd(t, byChoice.Wait(t), 1, "access_denied")
}

func TestOIDCUserWithoutANamespaceDoesNotLandHostWide(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	guest := c.hire(t, "guests")
	wantEnd(t, c.signIn(t, guest, guest.paste(c.line)), 1, "is in no namespace")
}

func TestOIDCAccessEndsWhenTheUserLeaves(t *testing.T) {
	t.Parallel()
	c := newCompany(t, "8s")
	alice, bob := c.hire(t, "staff"), c.hire(t, "staff")
	c.Run(t, "grant", alice.user, "--role", "admin", "-n", "led", "--default")
	c.logIn(t, bob, "--no-background") // his laptop sleeps
	c.logIn(t, alice)
	used, unused := alice.dockgate("invite", "early").OK(t), alice.dockgate("invite", "late").OK(t)
	t.Cleanup(func() { alice.dockgate("logout", "--force").Run(t) })
	first := alice.expiry(t)
	events := alice.Command("events").Start(t)
	testbed.Eventually(t, "the first certificate expires", func() bool { return time.Since(first) > time.Second })
	alice.Docker(t, "ps")
	early := joinBy(t, c.Gateway, used, "--no-background")

	c.people.RemoveUser(t, alice.account)
	events.Wait(t)
	alice.Refused(t, "your login expired", "ps")
	alice.dockgate("whoami").Fails(t, "refuses: invalid_grant")
	newNewcomer(t, c.Gateway).paste(unused).Fails(t, "its maker's own certificate has expired")
	early.Docker(t, "ps")

	c.Stop(t)
	c.Start(t) // which sweeps old records
	bob.Refused(t, "your login expired", "ps")
	bob.dockgate("login").OK(t)
	bob.Docker(t, "ps")
}

func TestOIDCRevokedUserNeedsANewSignIn(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	alice := c.hire(t, "staff")
	c.logIn(t, alice, "--no-background")
	old := c.people.Token(t, "dockgate", alice.account)
	laptop := newNewcomer(t, c.Gateway)
	login, nextPage := withBrowser(t, laptop.paste(c.line, "--no-background"))
	session := c.people.SignIn(t, nextPage(), alice.account)

	c.Run(t, "user", "revoke", alice.user)
	revoked := time.Now()
	alice.Refused(t, "Unauthorized", "ps")
	c.byToken(t, old).Fails(t, "has been revoked")
	testbed.Eventually(t, "a later second", func() bool { return time.Since(revoked) > 2*time.Second })

	// The token is new, but the sign-in is not.
	comeBack(t, session)
	again := nextPage()
	if !strings.Contains(again, "prompt=login") {
		t.Errorf("the second page may go by the old session: %s", again)
	}
	comeBack(t, c.people.SignIn(t, again, alice.account))
	wantEnd(t, login.Wait(t), 0, "Logged in")
	laptop.Docker(t, "ps")

	// The first machine's refresh token does not bring its login back.
	wantEnd(t, c.signIn(t, alice, alice.dockgate("login")), 0, "ended or been revoked")

	old = c.people.Token(t, "dockgate", alice.account)
	c.Run(t, "user", "remove", alice.user, "--yes")
	c.byToken(t, old).Fails(t, "has been revoked")
}

func TestOIDCNamesAreNeverThoseOfBundlesOrInvitations(t *testing.T) {
	t.Parallel()
	c := newCompany(t, "1h")
	alice := c.hire(t, "staff")
	c.Command("user", "add", alice.user).Fails(t, "OIDC provider")
	c.Command("user", "add", "bob", "--group", "oidc:staff").Fails(t, "OIDC provider")
	c.Command("grant", "zed@example.com", "--role", "edit", "-n", shopNamespace).Fails(t, `"oidc:zed@example.com"`)
	c.Command("grant", "--group", "web", "--role", "edit", "-n", shopNamespace).Fails(t, `"oidc:web"`)
	c.Command("invite", alice.user).Fails(t, "OIDC provider")
	c.Command("invite", "bob", "--group", "oidc:staff").Fails(t, "OIDC provider")
	if line := c.Run(t, "invite", alice.user, "--namespace", shopNamespace); strings.Contains(line, "--invite") {
		t.Errorf("a provider's user has an invitation: %s", line)
	}

	text, err := os.ReadFile(c.PolicyFile("company.yaml"))
	testbed.Check(t, err)
	c.WritePolicy(t, "company.yaml", "")
	c.Run(t, "user", "add", alice.user)
	c.WritePolicy(t, "company.yaml", string(text))
	c.byToken(t, c.people.Token(t, "dockgate", alice.account)).Fails(t, "has a certificate that is not from the provider")
}

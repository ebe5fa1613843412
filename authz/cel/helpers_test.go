package cel_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/api"
)

func load(t testing.TB, text string) (*policy.Snapshot, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return policy.Load(policy.Options{Dir: dir})
}

func mustLoad(t testing.TB, text string) *policy.Snapshot {
	t.Helper()
	snapshot, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return snapshot
}

// manifest is a policy "p", whose spec is on line 3, and its binding "b", whose spec is on line 7.
func manifest(spec, binding string) string {
	return fmt.Sprintf("kind: ValidatingAdmissionPolicy\nmetadata: {name: p}\nspec: {%s}\n---\n"+
		"kind: ValidatingAdmissionPolicyBinding\nmetadata: {name: b}\nspec: {policyName: p, %s}\n---\n", spec, binding)
}

const denies = "validationActions: [Deny]"

func rule(operations, resources string) string {
	return fmt.Sprintf(`matchConstraints: {resourceRules: [{operations: [%s], resources: [%s]}]}, `, operations, resources)
}

var (
	everything = rule(`"*"`, `"*/*"`)
	creates    = rule("CREATE", "containers")
)

func validates(expression string) string {
	return fmt.Sprintf("validations: [{expression: %q}]", expression)
}

// daemon has one container, and counts the look-ups.
type fakeDaemon struct {
	lookups int
	down    bool
}

func (d *fakeDaemon) RoundTrip(r *http.Request) (*http.Response, error) {
	d.lookups++
	w := httptest.NewRecorder()
	switch {
	case d.down:
		return nil, engine.Errorf(http.StatusBadGateway, "the daemon is down")
	case r.URL.Path == "/containers/web/json", r.URL.Path == "/containers/abc/json":
		_, _ = w.WriteString(`{"Id": "abc123", "Name": "/web", "Config": {"Labels": {"tier": "front"}}}`)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	return w.Result(), nil
}

// mayGet lets everyone get everything but secrets.
var mayGet = authz.Func(func(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
	if a.Verb == "get" && a.Resource != "secrets" {
		return authz.Allow, a.FullResource() + " " + a.Name + a.Path, nil
	}
	return authz.NoOpinion, "", nil
})

// newCall parses "METHOD TARGET [BODY]" from alice.
func newCall(t testing.TB, line string) *authz.Call {
	t.Helper()
	parts := append(strings.SplitN(line, " ", 3), "")
	r := httptest.NewRequestWithContext(t.Context(), parts[0], parts[1], strings.NewReader(parts[2]))
	r.Header.Set("Content-Type", "application/json")
	request, err := engine.Parse(r)
	if err != nil {
		t.Fatal(err)
	}
	lookups := &daemon.Client{Transport: &fakeDaemon{}}
	checker := &authz.Checker{User: authz.User{Name: "alice", Groups: []string{"dev"}}, Authorizer: mayGet}
	return &authz.Call{Request: request, Checker: checker, Objects: api.DaemonObjects{Lookups: lookups}, Daemon: lookups}
}

func status(err error) int {
	if err == nil {
		return http.StatusOK
	}
	return engine.AsError(err).Status
}

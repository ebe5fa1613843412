package edit

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/internal/fixture"
)

func tryGrant(dir string, a authz.Attributes) (change Change, err error) {
	if !a.Namespaced() {
		a.Namespace = ""
	}
	err = apply(dir, false, func(e *Editor) (err error) {
		change, err = e.AddRight(userSubject(a.User.Name), a)
		return err
	})
	return change, err
}

func grant(t *testing.T, dir, text string) Change {
	t.Helper()
	change, err := tryGrant(dir, fixture.Question(text))
	fixture.Check(t, err)
	return change
}

func TestFirstFolderGrantsRegistriesAndIsLeftAloneAfterwards(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state", "policy")
	fixture.Check(t, EnsureDir(dir))
	snapshot := mustLoad(t, dir)
	fixture.Expect(t, snapshot.Chain, "bob use registries ghcr.io", "bob get /_ping", "!bob list containers",
		"!bob use privileges privileged")
	if len(snapshot.Warnings) > 0 {
		t.Error(snapshot.Warnings)
	}
	fixture.Check(t, os.Remove(filepath.Join(dir, "registries.yaml")))
	fixture.Check(t, EnsureDir(dir))
	fixture.Expect(t, mustLoad(t, dir).Chain, "!bob use registries ghcr.io")
}

func TestTeammatesShareOneNamespaceFile(t *testing.T) {
	dir := fixture.Folder(t)
	fixture.Check(t, addUser(dir, "alice", "edit", "team"))
	fixture.Check(t, addUser(dir, "bob", "view", "team"))
	fixture.Check(t, addUser(dir, "ci", "view", ""))
	fixture.Check(t, addUser(dir, "nobody", NoRole, "empty"))
	fixture.Check(t, os.Remove(filepath.Join(dir, "users", "alice.yaml")))
	snapshot := mustLoad(t, dir)
	fixture.Expect(t, snapshot.Chain, "bob@team list containers", "!bob list containers", "!alice@team list containers",
		"ci list containers", "!nobody@empty list containers")
	if got := snapshot.Namespaces(); len(got) != 2 || got[1].Name != "team" {
		t.Errorf("namespaces: %v", got)
	}
}

func TestAddingAUserAgainChangesOnlyTheRole(t *testing.T) {
	dir := fixture.Folder(t)
	fixture.Check(t, addUser(dir, "alice", "edit", "alice"))
	before := fixture.Read(t, dir, "users", "alice.yaml")
	fixture.Check(t, addUser(dir, "alice", "edit", "alice"))
	if after := fixture.Read(t, dir, "users", "alice.yaml"); after != before {
		t.Errorf("changed to:\n%s", after)
	}
	fixture.Check(t, addUser(dir, "alice", "view", "alice"))
	fixture.Expect(t, mustLoad(t, dir).Chain, "alice@alice list containers", "!alice@alice create containers")
}

func TestRefusedWritesLeaveNothingBehind(t *testing.T) {
	dir := fixture.Folder(t)
	_, badResource := tryGrant(dir, fixture.Question("alice get contaners"))
	_, badVerb := tryGrant(dir, fixture.Question("alice get containers/exec"))
	_, badNamespace := tryGrant(dir, fixture.Question("alice@nowhere get containers"))
	fixture.Contains(t,
		fmt.Sprint(addUser(dir, "alice", "veiw", "alice"), addUser(dir, "a", "view", "A_b"), badResource, badVerb, badNamespace),
		`did you mean "view"`, "is not a namespace name", `did you mean "containers"`, "its verbs are: create", `Namespace "nowhere"`)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
	_, noRBAC := tryGrant(fixture.Folder(t, "chain.yaml", "kind: AuthorizationConfiguration\nauthorizers:\n- {type: Node}\n"),
		fixture.Question("alice get containers"))
	fixture.Contains(t, fmt.Sprint(noRBAC), "does not list {type: RBAC}")
	fixture.Write(t, filepath.Join(dir, "bad.yaml"), "kind: Rol\n")
	fixture.Contains(t, fmt.Sprint(addUser(dir, "alice", "view", "")), "nothing was changed", "bad.yaml:1")
}

func TestGrantScopes(t *testing.T) {
	dir := fixture.Folder(t)
	fixture.Check(t, addUser(dir, "alice", NoRole, "team"))
	for _, text := range []string{"alice@team create containers/exec web", "alice@team use hostpaths /srv", "alice@team get /debug/vars"} {
		if first, again := grant(t, dir, text), grant(t, dir, text); first.Result == Unchanged || again.Result != Unchanged {
			t.Errorf("%s: %s, then %s", text, first.Result, again.Result)
		}
	}
	fixture.Expect(t, mustLoad(t, dir).Chain, "alice@team create containers/exec web", "!alice create containers/exec web",
		"!alice@team create containers/exec db", "alice use hostpaths /srv", "alice get /debug/vars")
}

func TestGrantKeepsCommentsAndOtherDocuments(t *testing.T) {
	const other = "# about\n\nkind:   ClusterRole   # spaced\nmetadata: {name: other}\n\n\n--- # next\n"
	const own = "# head\nkind: ClusterRole\nmetadata: {name: 'grants:alice'}\nrules:\n# why\n- verbs: [list] # line\n" +
		"  resources: [images]\n# foot"
	for name, ending := range map[string]string{"LF": "\n", "CRLF": "\r\n", "CR": "\r"} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Folder(t, "users/alice.yaml", "\ufeff"+strings.ReplaceAll(other+own, "\n", ending))
			grant(t, dir, "alice list volumes")
			after := fixture.Read(t, dir, "users", "alice.yaml")
			fixture.Contains(t, after, strings.ReplaceAll(other, "\n", ending), "# head", "# why", "# line", "# foot")
			if strings.ContainsAny(strings.ReplaceAll(after, ending, ""), "\r\n") {
				t.Errorf("mixed line endings: %q", after)
			}
			fixture.Expect(t, mustLoad(t, dir).Chain, "alice list volumes", "alice list images")
		})
	}
}

func TestGrantDoesNotEditThroughAnAnchor(t *testing.T) {
	dir := fixture.Folder(t, "a.yaml", `kind: List
items:
- {kind: ClusterRole, metadata: {name: "grants:alice"}, rules: &shared [{verbs: [list], resources: [images]}]}
- {kind: ClusterRole, metadata: {name: everyone}, rules: *shared}
`)
	_, err := tryGrant(dir, fixture.Question("alice use privileges privileged"))
	fixture.Contains(t, fmt.Sprint(err), "a.yaml:3", "anchors")
}

// YAML also ends a line at U+2028, which text pasted from a web page can hold.
func TestGrantEditsTheRightRoleAfterAnUnusualLineBreak(t *testing.T) {
	dir := fixture.Folder(t, "a.yaml", "# pasted\u2028\n---\n"+`- {kind: ClusterRole, metadata: {name: "grants:alice"}}
- {kind: ClusterRole, metadata: {name: everyone}}
---
kind: ClusterRoleBinding
metadata: {name: everyone}
roleRef: {kind: ClusterRole, name: everyone}
subjects: [{kind: User, name: everyone}]
`)
	grant(t, dir, "alice use privileges privileged")
	fixture.Expect(t, mustLoad(t, dir).Chain, "alice use privileges privileged", "!everyone use privileges privileged")
}

// FuzzGrant holds a grant to doing just what it says, or nothing, whatever the user's file holds.
func FuzzGrant(f *testing.F) {
	const own = "kind: ClusterRole\nmetadata: {name: 'grants:alice'}\n"
	for _, seed := range []string{"", own, "kind: ClusterRole\nmetadata: {name: r}\n...\n---\n" + own + "rules:\n# none", "\xff\xfe#\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dir := fixture.Folder(t, "users/alice.yaml", text)
		if _, err := tryGrant(dir, fixture.Question("alice list volumes")); err == nil {
			fixture.Expect(t, mustLoad(t, dir).Chain, "alice list volumes")
		} else if after := fixture.Read(t, dir, "users", "alice.yaml"); after != text {
			t.Errorf("%v, yet the file became %q", err, after)
		}
	})
}

func TestAnyUserNameStaysText(t *testing.T) {
	dir := fixture.Folder(t)
	for _, name := range []string{"../../x", ".hidden", "-n", "a: b # c", "null", "123", "x\n---\nkind: y", "a_b", "a/b", "Zoë",
		strings.Repeat("n", 300)} {
		fixture.Check(t, addUser(dir, name, "view", ""))
		a := authz.Attributes{User: authz.User{Name: name}, Verb: "get", Resource: "containers", Subresource: "logs", Name: name}
		_, err := tryGrant(dir, a)
		fixture.Check(t, err)
		if decision, _, _ := mustLoad(t, dir).Chain.Authorize(t.Context(), a); decision != authz.Allow {
			t.Errorf("%q: %v", name, decision)
		}
	}
	if top, _ := os.ReadDir(dir); len(top) != 1 {
		t.Errorf("wrote outside users/: %v", top)
	}
}

func TestConcurrentGrantsAreAllKept(t *testing.T) {
	dir := fixture.Folder(t)
	var writers sync.WaitGroup
	var questions []string
	for i := range 8 {
		text := fmt.Sprint("alice get containers c", i)
		questions = append(questions, text)
		writers.Go(func() {
			if _, err := tryGrant(dir, fixture.Question(text)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	fixture.Expect(t, mustLoad(t, dir).Chain, questions...)
}

func TestReconcile(t *testing.T) {
	const wanted = `kind: ClusterRole
metadata: {name: ops, labels: {team: b, tier: "1"}}
rules:
- {verbs: [get], resources: [containers]}
# restarts
- {verbs: [update], resources: [containers/restart]}
---
kind: ClusterRoleBinding
metadata: {name: ops}
roleRef: {kind: ClusterRole, name: ops}
subjects: [{kind: User, name: bob}]
---
kind: Namespace
metadata: {name: skipped}
`
	dir := fixture.Folder(t,
		"role.yaml", "# ours\nkind: ClusterRole\nmetadata: {name: ops, labels: {team: a}}\nrules:\n"+
			"- {verbs: [get, list], resources: [containers]}\n",
		"binding.json", `{"kind": "ClusterRoleBinding", "metadata": {"name": "ops"}, "roleRef": {"kind": "ClusterRole", "name": `+
			`"ops"}, "subjects": [{"kind": "User", "name": "alice"}]}`)
	run := func(options ReconcileOptions, want string) {
		t.Helper()
		changes, err := Reconcile(dir, "wanted.yaml", []byte(wanted), options)
		fixture.Check(t, err)
		if got := fmt.Sprint(changes[0].Result, " ", changes[1].Result, " ", changes[2].Result); got != want {
			t.Errorf("%+v: got %s, want %s", options, got, want)
		}
	}
	run(ReconcileOptions{DryRun: true}, "updated updated skipped")
	fixture.Expect(t, mustLoad(t, dir).Chain, "!bob get containers")
	run(ReconcileOptions{}, "updated updated skipped")
	run(ReconcileOptions{}, "unchanged unchanged skipped")
	fixture.Expect(t, mustLoad(t, dir).Chain, "bob update containers/restart", "alice list containers")
	fixture.Contains(t, fixture.Read(t, dir, "role.yaml"), "# ours", "# restarts", "team: a", `tier: "1"`)
	if text := fixture.Read(t, dir, "binding.json"); !json.Valid([]byte(text)) {
		t.Errorf("no longer JSON:\n%s", text)
	}
	exact := ReconcileOptions{RemoveExtraPermissions: true, RemoveExtraSubjects: true}
	run(exact, "updated updated skipped")
	run(exact, "unchanged unchanged skipped")
	fixture.Expect(t, mustLoad(t, dir).Chain, "bob get containers", "!bob list containers", "!alice get containers")
}

func TestReconcileCopiesABuiltInRoleAndSparesAProtectedOne(t *testing.T) {
	const rule = "rules: [{verbs: [get], nonResourceURLs: [/debug/vars]}]\n"
	dir := fixture.Folder(t, "a.yaml",
		"kind: ClusterRole\nmetadata: {name: fixed, annotations: {rbac.authorization.kubernetes.io/autoupdate: 'false'}}\n")
	changes, err := Reconcile(dir, "-", []byte("kind: ClusterRole\nmetadata: {name: system:discovery}\n"+rule+
		"---\nkind: ClusterRole\nmetadata: {name: fixed}\n"+rule), ReconcileOptions{})
	fixture.Check(t, err)
	if changes[0].Result != Updated || changes[1].Result != Protected {
		t.Errorf("%+v", changes)
	}
	fixture.Expect(t, mustLoad(t, dir).Chain, "bob get /debug/vars", "bob get /_ping")
}

func addUser(dir, user, role, namespace string) error {
	return AddUser(dir, user, role, namespace, func(*policy.Snapshot) error { return nil })
}

func mustLoad(t testing.TB, dir string) *policy.Snapshot {
	t.Helper()
	snapshot, err := policy.Load(policy.Options{Dir: dir})
	fixture.Check(t, err)
	return snapshot
}

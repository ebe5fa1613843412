package policy

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"dockgate/authz"
)

func tryGrant(dir string, a authz.Attributes) (Change, error) {
	return Grant(dir, a, func(*Snapshot) (string, error) { return a.Namespace, nil })
}

func grant(t *testing.T, dir, text string) Change {
	t.Helper()
	change, err := tryGrant(dir, question(text))
	check(t, err)
	return change
}

func TestFirstFolderGrantsRegistriesAndIsLeftAloneAfterwards(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state", "policy")
	check(t, EnsureDir(dir))
	snapshot := mustLoad(t, dir)
	expect(t, snapshot.Chain, "bob use registries ghcr.io", "bob get /_ping", "!bob list containers", "!bob use privileges privileged")
	if len(snapshot.Warnings) > 0 {
		t.Error(snapshot.Warnings)
	}
	check(t, os.Remove(filepath.Join(dir, "registries.yaml")))
	check(t, EnsureDir(dir))
	expect(t, mustLoad(t, dir).Chain, "!bob use registries ghcr.io")
}

func TestTeammatesShareOneNamespaceFile(t *testing.T) {
	dir := folder(t)
	check(t, addUser(dir, "alice", "edit", "team"))
	check(t, addUser(dir, "bob", "view", "team"))
	check(t, addUser(dir, "ci", "view", ""))
	check(t, addUser(dir, "nobody", NoRole, "empty"))
	check(t, os.Remove(filepath.Join(dir, "users", "alice.yaml")))
	snapshot := mustLoad(t, dir)
	expect(t, snapshot.Chain, "bob@team list containers", "!bob list containers", "!alice@team list containers", "ci list containers", "!nobody@empty list containers")
	if got := snapshot.Namespaces(); len(got) != 2 || got[1].Name != "team" {
		t.Errorf("namespaces: %v", got)
	}
}

func TestAddingAUserAgainChangesOnlyTheRole(t *testing.T) {
	dir := folder(t)
	check(t, addUser(dir, "alice", "edit", "alice"))
	before := read(t, dir, "users", "alice.yaml")
	check(t, addUser(dir, "alice", "edit", "alice"))
	if after := read(t, dir, "users", "alice.yaml"); after != before {
		t.Errorf("changed to:\n%s", after)
	}
	check(t, addUser(dir, "alice", "view", "alice"))
	expect(t, mustLoad(t, dir).Chain, "alice@alice list containers", "!alice@alice create containers")
}

func TestRefusedWritesLeaveNothingBehind(t *testing.T) {
	dir := folder(t)
	_, badResource := tryGrant(dir, question("alice get contaners"))
	_, badVerb := tryGrant(dir, question("alice get containers/exec"))
	_, badNamespace := tryGrant(dir, question("alice@nowhere get containers"))
	contains(t, fmt.Sprint(addUser(dir, "alice", "veiw", "alice"), addUser(dir, "a", "view", "A_b"), badResource, badVerb, badNamespace),
		`did you mean "view"`, "is not a namespace name", `did you mean "containers"`, "its verbs are: create", `Namespace "nowhere"`)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
	_, noRBAC := tryGrant(folder(t, "chain.yaml", chainHead+"- {type: Node}\n"), question("alice get containers"))
	contains(t, fmt.Sprint(noRBAC), "does not list {type: RBAC}")
	write(t, filepath.Join(dir, "bad.yaml"), "kind: Rol\n")
	contains(t, fmt.Sprint(addUser(dir, "alice", "view", "")), "nothing was changed", "bad.yaml:1")
}

func TestGrantScopes(t *testing.T) {
	dir := folder(t)
	check(t, addUser(dir, "alice", NoRole, "team"))
	for _, text := range []string{"alice@team create containers/exec web", "alice@team use hostpaths /srv", "alice@team get /debug/vars"} {
		if first, again := grant(t, dir, text), grant(t, dir, text); first.Result == Unchanged || again.Result != Unchanged {
			t.Errorf("%s: %s, then %s", text, first.Result, again.Result)
		}
	}
	expect(t, mustLoad(t, dir).Chain, "alice@team create containers/exec web", "!alice create containers/exec web",
		"!alice@team create containers/exec db", "alice use hostpaths /srv", "alice get /debug/vars")
}

func TestGrantKeepsCommentsAndOtherDocuments(t *testing.T) {
	const other = "# about\n\nkind:   ClusterRole   # spaced\nmetadata: {name: other}\n\n\n--- # next\n"
	const own = "# head\nkind: ClusterRole\nmetadata: {name: 'grants:alice'}\nrules:\n# why\n- verbs: [list] # line\n  resources: [images]\n# foot"
	for name, ending := range map[string]string{"LF": "\n", "CRLF": "\r\n", "CR": "\r"} {
		t.Run(name, func(t *testing.T) {
			dir := folder(t, "users/alice.yaml", "\ufeff"+strings.ReplaceAll(other+own, "\n", ending))
			grant(t, dir, "alice list volumes")
			after := read(t, dir, "users", "alice.yaml")
			contains(t, after, strings.ReplaceAll(other, "\n", ending), "# head", "# why", "# line", "# foot")
			if strings.ContainsAny(strings.ReplaceAll(after, ending, ""), "\r\n") {
				t.Errorf("mixed line endings: %q", after)
			}
			expect(t, mustLoad(t, dir).Chain, "alice list volumes", "alice list images")
		})
	}
}

func TestGrantDoesNotEditThroughAnAnchor(t *testing.T) {
	dir := folder(t, "a.yaml", `kind: List
items:
- {kind: ClusterRole, metadata: {name: "grants:alice"}, rules: &shared [{verbs: [list], resources: [images]}]}
- {kind: ClusterRole, metadata: {name: everyone}, rules: *shared}
`)
	_, err := tryGrant(dir, question("alice use privileges privileged"))
	contains(t, fmt.Sprint(err), "a.yaml:3", "anchors")
}

// YAML also ends a line at U+2028, which text pasted from a web page can hold.
func TestGrantEditsTheRightRoleAfterAnUnusualLineBreak(t *testing.T) {
	dir := folder(t, "a.yaml", "# pasted\u2028\n---\n"+`- {kind: ClusterRole, metadata: {name: "grants:alice"}}
- {kind: ClusterRole, metadata: {name: everyone}}
---
`+bind("everyone"))
	grant(t, dir, "alice use privileges privileged")
	expect(t, mustLoad(t, dir).Chain, "alice use privileges privileged", "!everyone use privileges privileged")
}

// FuzzGrant holds a grant to doing just what it says, or nothing, whatever the user's file holds.
func FuzzGrant(f *testing.F) {
	const own = "kind: ClusterRole\nmetadata: {name: 'grants:alice'}\n"
	for _, seed := range []string{"", own, bobLists + "...\n---\n" + own + "rules:\n# none", "\xff\xfe#\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dir := folder(t, "users/alice.yaml", text)
		if _, err := tryGrant(dir, question("alice list volumes")); err == nil {
			expect(t, mustLoad(t, dir).Chain, "alice list volumes")
		} else if after := read(t, dir, "users", "alice.yaml"); after != text {
			t.Errorf("%v, yet the file became %q", err, after)
		}
	})
}

func TestAnyUserNameStaysText(t *testing.T) {
	dir := folder(t)
	for _, name := range []string{"../../x", ".hidden", "-n", "a: b # c", "null", "123", "x\n---\nkind: y", "a_b", "a/b", "Zoë", strings.Repeat("n", 300)} {
		check(t, addUser(dir, name, "view", ""))
		a := authz.Attributes{User: authz.User{Name: name}, Verb: "get", Resource: "containers", Subresource: "logs", Name: name}
		_, err := tryGrant(dir, a)
		check(t, err)
		if decision, _, _ := mustLoad(t, dir).Chain.Authorize(t.Context(), a); decision != authz.Allow {
			t.Errorf("%q: %v", name, decision)
		}
	}
	if top, _ := os.ReadDir(dir); len(top) != 1 {
		t.Errorf("wrote outside users/: %v", top)
	}
}

func TestConcurrentGrantsAreAllKept(t *testing.T) {
	dir := folder(t)
	var writers sync.WaitGroup
	var questions []string
	for i := range 8 {
		text := fmt.Sprint("alice get containers c", i)
		questions = append(questions, text)
		writers.Go(func() {
			if _, err := tryGrant(dir, question(text)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expect(t, mustLoad(t, dir).Chain, questions...)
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
	dir := folder(t,
		"role.yaml", "# ours\nkind: ClusterRole\nmetadata: {name: ops, labels: {team: a}}\nrules:\n- {verbs: [get, list], resources: [containers]}\n",
		"binding.json", `{"kind": "ClusterRoleBinding", "metadata": {"name": "ops"}, "roleRef": {"kind": "ClusterRole", "name": "ops"}, "subjects": [{"kind": "User", "name": "alice"}]}`)
	run := func(options ReconcileOptions, want string) {
		t.Helper()
		changes, err := Reconcile(dir, "wanted.yaml", []byte(wanted), options)
		check(t, err)
		if got := fmt.Sprint(changes[0].Result, " ", changes[1].Result, " ", changes[2].Result); got != want {
			t.Errorf("%+v: got %s, want %s", options, got, want)
		}
	}
	run(ReconcileOptions{DryRun: true}, "updated updated skipped")
	expect(t, mustLoad(t, dir).Chain, "!bob get containers")
	run(ReconcileOptions{}, "updated updated skipped")
	run(ReconcileOptions{}, "unchanged unchanged skipped")
	expect(t, mustLoad(t, dir).Chain, "bob update containers/restart", "alice list containers")
	contains(t, read(t, dir, "role.yaml"), "# ours", "# restarts", "team: a", `tier: "1"`)
	if text := read(t, dir, "binding.json"); !json.Valid([]byte(text)) {
		t.Errorf("no longer JSON:\n%s", text)
	}
	exact := ReconcileOptions{RemoveExtraPermissions: true, RemoveExtraSubjects: true}
	run(exact, "updated updated skipped")
	run(exact, "unchanged unchanged skipped")
	expect(t, mustLoad(t, dir).Chain, "bob get containers", "!bob list containers", "!alice get containers")
}

func TestReconcileCopiesABuiltInRoleAndSparesAProtectedOne(t *testing.T) {
	const rule = "rules: [{verbs: [get], nonResourceURLs: [/debug/vars]}]\n"
	dir := folder(t, "a.yaml", "kind: ClusterRole\nmetadata: {name: fixed, annotations: {rbac.authorization.kubernetes.io/autoupdate: 'false'}}\n")
	changes, err := Reconcile(dir, "-", []byte("kind: ClusterRole\nmetadata: {name: system:discovery}\n"+rule+"---\nkind: ClusterRole\nmetadata: {name: fixed}\n"+rule), ReconcileOptions{})
	check(t, err)
	if changes[0].Result != Updated || changes[1].Result != Protected {
		t.Errorf("%+v", changes)
	}
	expect(t, mustLoad(t, dir).Chain, "bob get /debug/vars", "bob get /_ping")
}

func addUser(dir, user, role, namespace string) error {
	return AddUser(dir, user, role, namespace, func(*Snapshot) error { return nil })
}

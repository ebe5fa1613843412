package edit

import (
	"os"
	"path/filepath"
	"testing"

	"dockgate/authz/policy"
	"dockgate/authz/policy/internal/fixture"
	"dockgate/authz/rbac"
)

func applied(t *testing.T, dir string, change func(*Editor) error) *policy.Snapshot {
	t.Helper()
	_, err := Apply(dir, false, change)
	fixture.Check(t, err)
	snapshot, err := policy.Load(policy.Options{Dir: dir})
	fixture.Check(t, err)
	return snapshot
}

func everyBinding(*rbac.Binding) bool { return true }

func TestRemovingASubjectKeepsTheRestOfAFile(t *testing.T) {
	dir := fixture.Folder(t, "team.yaml", `# The backend team.
kind: Namespace
metadata: {name: team}
spec:
  defaultFor:
    # Those without a certificate.
    - {kind: User, name: alice}
  quota: {containers: 5} # for now
---
# Ask before adding anyone.
kind: RoleBinding
metadata: {name: team, namespace: team}
roleRef: {kind: ClusterRole, name: edit}
subjects:
  # Seniors.
  - {kind: User, name: alice} # until May
  - {kind: User, name: bob} # on call
  - {kind: Group, name: alice}
---
# Written by a command, and then moved here.
kind: RoleBinding
metadata: {name: "user:alice", namespace: team}
roleRef: {kind: ClusterRole, name: admin}
subjects: [{kind: User, name: alice}]
`, "list.json", `{"kind": "List", "items": [{"kind": "ClusterRoleBinding", "metadata": {"name": "user:alice"},
		"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": "User", "name": "alice"}]}]}`)
	for _, right := range []string{"alice use privileges gpus", "alice@team get containers/logs web"} {
		_, err := tryGrant(dir, fixture.Question(right))
		fixture.Check(t, err)
	}
	after := applied(t, dir, func(e *Editor) error {
		if _, err := e.Unbind(userSubject("alice"), everyBinding); err != nil {
			return err
		}
		return e.SetDefault(userSubject("alice"), "")
	})
	fixture.Expect(t, after.Chain, "bob@team create containers", "!alice@team list containers", "!alice use privileges gpus")
	if users := after.Subjects(rbac.KindUser); len(users) != 1 || users[0] != "bob" {
		t.Errorf("the policy names %q", users)
	}
	fixture.Contains(t, fixture.Read(t, dir, "team.yaml"), "# The backend team.", "# Those without a certificate.", "# for now",
		"# Ask before adding anyone.", "# Seniors.", "# on call", "{kind: Group, name: alice}", "# Written by a command")
	if _, err := os.Stat(filepath.Join(dir, "users", "alice.yaml")); err == nil {
		t.Errorf("the user's own file is left:\n%s", fixture.Read(t, dir, "users", "alice.yaml"))
	}
}

func TestRemovingARightUndoesAddingIt(t *testing.T) {
	dir := fixture.Folder(t, "merged.yaml", `kind: ClusterRole
metadata: {name: "grants:bob"}
rules:
  - {verbs: [get, list], resources: [containers, images]}
`)
	remove := func(text string) *policy.Snapshot {
		a := fixture.Question(text)
		return applied(t, dir, func(e *Editor) error {
			_, err := e.RemoveRight(userSubject(a.User.Name), a)
			return err
		})
	}
	fixture.Check(t, AddUser(dir, "alice", "traefik", "", func(*policy.Snapshot) error { return nil }))
	before := fixture.Read(t, dir, "users", "alice.yaml")
	for _, right := range []string{"alice get /debug/vars", "alice delete volumes data", "bob list volumes"} {
		_, err := tryGrant(dir, fixture.Question(right))
		fixture.Check(t, err)
	}
	fixture.Expect(t, remove("alice delete volumes").Chain, "alice delete volumes data")
	fixture.Expect(t, remove("alice delete volumes data").Chain, "!alice delete volumes data", "alice get /debug/vars")
	fixture.Expect(t, remove("alice get /debug/vars").Chain, "!alice get /debug/vars", "alice list containers")
	if got := fixture.Read(t, dir, "users", "alice.yaml"); got != before {
		t.Errorf("got:\n%s\nwant:\n%s", got, before)
	}
	fixture.Expect(t, remove("bob list images").Chain, "!bob list images", "bob get images", "bob list containers", "bob list volumes")
}

package policy

import (
	"slices"
	"testing"

	"dockgate/authz"
	"dockgate/authz/policy/internal/fixture"
)

const templateHead = "kind: NamespaceTemplate\nmetadata: {name: t}\nspec:\n"

const company = `
kind: NamespaceTemplate
metadata: {name: staff, labels: {tier: staff}}
spec:
  personalFor: [{kind: Group, name: staff}]
  quota: {memory: 16Gi}
---
kind: NamespaceTemplate
metadata: {name: guests}
spec:
  personalFor: [{kind: User, name: gus}]
  role: view
  quota: {memory: 1Gi}
---
kind: NamespaceTemplate
metadata: {name: default}
spec:
  quota: {memory: 2Gi, pids: 100}
  defaults: {pids: 10}
---
kind: Namespace
metadata: {name: alice}
---
kind: Namespace
metadata: {name: team}
spec: {template: staff, quota: {pids: 200}, defaults: {pids: 0}}
---
kind: RoleBinding
metadata: {name: team, namespace: team}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: Group, name: staff}]
`

func loadFolder(t *testing.T, dir string) *Snapshot {
	t.Helper()
	snapshot, err := Load(Options{Dir: dir})
	fixture.Check(t, err)
	return snapshot
}

func TestANamespaceOverridesItsTemplateWhichOverridesTheDefault(t *testing.T) {
	snapshot := loadFolder(t, fixture.Folder(t, "company.yaml", company))
	for name, want := range map[string][3]int64{
		"alice":      {2 << 30, 100, 10},
		"team":       {16 << 30, 200, 0},
		"team.job-1": {16 << 30, 200, 0},
		"departed":   {2 << 30, 100, 10},
	} {
		limits := snapshot.LimitsOf(name)
		if got := [3]int64{*limits.Quota.Memory, *limits.Quota.Pids, limits.Defaults.Pids}; got != want {
			t.Errorf("%s has %v, want %v", name, got, want)
		}
	}
	if tier := snapshot.LimitsOf("team").Labels["tier"]; tier != "staff" {
		t.Errorf("the template's label is %q", tier)
	}
}

func TestAPersonalNamespaceIsOnlyItsUsers(t *testing.T) {
	snapshot := loadFolder(t, fixture.Folder(t, "company.yaml", company))
	alice := authz.User{Name: "alice", Groups: []string{"staff"}}
	own := authz.PersonalNamespace("alice")
	if got := snapshot.NamespacesOf(alice); !slices.Equal(got, []string{own, "team"}) {
		t.Errorf("alice is in %q", got)
	}
	for _, c := range []struct {
		user      authz.User
		namespace string
		want      bool
	}{
		{alice, own, true},
		{alice, "alice", false}, // a team's, which only has her name
		{alice, "", false},
		{authz.User{Name: "Alice", Groups: alice.Groups}, own, false},
		{authz.User{Name: "alice"}, own, false},
		{authz.User{Name: "gus"}, authz.PersonalNamespace("gus"), false},
	} {
		question := authz.Attributes{User: c.user, Namespace: c.namespace, Verb: "create", Resource: "containers"}
		if decision, _, err := snapshot.Chain.Authorize(t.Context(), question); err != nil || (decision == authz.Allow) != c.want {
			t.Errorf("%v in %q: %v, %v", c.user, c.namespace, decision, err)
		}
	}
	if found, err := snapshot.NamespaceFor(authz.User{Name: "bob", Groups: alice.Groups}, own); err == nil {
		t.Errorf("bob entered %s", found.Name)
	}
}

func TestAPersonalNamespaceKeepsItsLimitsBetweenRequests(t *testing.T) {
	dir := fixture.Folder(t, "company.yaml", company)
	snapshot := loadFolder(t, dir)
	own, err := snapshot.NamespaceFor(authz.User{Name: "gus", Groups: []string{"staff"}}, "")
	fixture.Check(t, err)
	fixture.Check(t, snapshot.RecordUse(own))
	if memory := *loadFolder(t, dir).LimitsOf(own.Name).Quota.Memory; memory != 1<<30 {
		t.Errorf("after a restart, the memory of a user whom a template names is %d", memory)
	}

	fixture.Write(t, dir+"/gus.yaml", "kind: Namespace\nmetadata: {name: "+own.Name+"}\nspec: {quota: {pids: 7}}\n")
	if quota := loadFolder(t, dir).LimitsOf(own.Name).Quota; *quota.Memory != 1<<30 || *quota.Pids != 7 {
		t.Errorf("with a file for one limit: memory %d, pids %d", *quota.Memory, *quota.Pids)
	}
}

// Users' data lies under these names.
func TestGeneratedNamespaceNamesNeverChange(t *testing.T) {
	for got, want := range map[string]string{
		authz.OwnNamespace("alice"):                                      "alice",
		authz.OwnNamespace("A.b@c"):                                      "a-b-c-9e1f3ea794",
		authz.OwnNamespace("__0123456789012345678901234567890123456789"): "012345678901234567890123456789012345678-651e73afd1",
		authz.PersonalNamespace("oidc:al@example.com"):                   "oidc-al-example-com-780439f5c1f83c63",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

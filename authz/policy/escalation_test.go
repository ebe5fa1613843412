package policy

import (
	"context"
	"slices"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/policy/internal/fixture"
)

const teamPolicy = `kind: List
items:
- {kind: Namespace, metadata: {name: team}}
- {kind: RoleBinding, metadata: {name: lead, namespace: team}, roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: User, name: lead}]}
- {kind: RoleBinding, metadata: {name: all, namespace: team}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: all}]}
- {kind: ClusterRoleBinding, metadata: {name: wide}, roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: User, name: wide}]}
- {kind: ClusterRole, metadata: {name: any-verb}, rules: [{verbs: ["*"], resources: [containers]}]}
- {kind: ClusterRole, metadata: {name: rooted}, rules: [{verbs: [use], resources: [privileges]}, {verbs: [list], resources: [containers]}]}
- {kind: ClusterRole, metadata: {name: gathered}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: "true"}}]}}
- {kind: ClusterRole, metadata: {name: part, labels: {part: "true"}}, rules: [{verbs: [create], resources: [containers/checkpoints]}]}
- {kind: Role, metadata: {name: traefik, namespace: team}, rules: [{verbs: [list], resources: [containers/checkpoints]}]}
`

func TestNobodyBindsARoleWithRightsThatTheyLack(t *testing.T) {
	snapshot, err := Load(Options{Dir: fixture.Folder(t, "team.yaml", teamPolicy)})
	fixture.Check(t, err)
	noExec := authz.Func(func(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
		if a.Subresource == "exec" {
			return authz.Deny, "no shells", nil
		}
		return authz.NoOpinion, "", nil
	})
	vetoed := slices.Concat(authz.Chain{{Name: "veto", Authorizer: noExec}}, snapshot.Chain)
	for _, c := range []struct {
		giver, role string
		chain       authz.Chain
		refusal     string
	}{
		{"lead@team", "view", snapshot.Chain, ""},
		{"lead@team", "edit", snapshot.Chain, ""},
		{"lead@team", "admin", snapshot.Chain, ""},
		{"lead@team", "rooted", snapshot.Chain, ""}, // a RoleBinding gives no privilege
		{"lead@team", "cluster-admin", snapshot.Chain, "they lack: * *"},
		{"lead@team", "any-verb", snapshot.Chain, "they lack: * containers"},
		{"lead@team", "gathered", snapshot.Chain, "they lack: create containers/checkpoints"},
		{"lead@team", "traefik", snapshot.Chain, "they lack: list containers/checkpoints"}, // the Role, not the ClusterRole
		{"lead@team", "later", snapshot.Chain, "there is no role"},
		{"lead@other", "view", snapshot.Chain, "they lack"},
		{"lead", "view", snapshot.Chain, "they lack"},
		{"wide", "edit", snapshot.Chain, ""},
		{"wide", "rooted", snapshot.Chain, "they lack: use privileges"},
		{"all@team", "cluster-admin", snapshot.Chain, ""},
		{"all@team", "cluster-admin", vetoed, "containers/exec"},
		{"lead@team", "edit", vetoed, "they lack: create containers/exec"},
		{"lead@team", "view", vetoed, ""},
	} {
		name, namespace, _ := strings.Cut(c.giver, "@")
		err := snapshot.MayBind(t.Context(), &authz.Checker{User: authz.User{Name: name}, Namespace: namespace, Authorizer: c.chain}, c.role)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s binds %s: got %v, want %q", c.giver, c.role, err, c.refusal)
		}
	}
}

func TestAnAdminRoleFromBeforeMeansTheSame(t *testing.T) {
	const binding = `- {kind: ClusterRoleBinding, metadata: {name: old}, roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: User, name: old}]}
- {kind: ClusterRole, metadata: {name: part, labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}, rules: [{verbs: [list], resources: [nodes]}]}
`
	for _, role := range []string{
		`rules: [{verbs: [list], resources: [nodes]}]`,
		`aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}]}`,
	} {
		snapshot, err := Load(Options{Dir: fixture.Folder(t, "old.yaml", binding+"- {kind: ClusterRole, metadata: {name: admin}, "+role+"}")})
		fixture.Check(t, err)
		fixture.Expect(t, snapshot.Chain, "old list nodes", "!old list containers", "!old list members", "!old create invitations")
	}
}

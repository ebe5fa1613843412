package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// teamWithLead returns a new namespace, and the machine of its lead.
func teamWithLead(t *testing.T, g *testbed.Gateway) (team string, lead newcomer) {
	t.Helper()
	team = testbed.Name("team")
	return team, joinBy(t, g, g.Run(t, "invite", "lead-"+team, "--namespace", team, "--role", "admin"))
}

func TestALeadInvitesToTheirTeamOnly(t *testing.T) {
	t.Parallel()
	g, name := testbed.SharedGateway(t), testbed.Name("carol")
	team, lead := teamWithLead(t, g)
	line := lead.dockgate("invite", name).OK(t)
	lead.paste(line).Fails(t, "send it to that person")
	carol := joinBy(t, g, line)
	carol.paste(line).OK(t) // which only renews
	if self := carol.self(t); self.User != team+"/"+name || self.Namespace != team {
		t.Errorf("logged in as %+v", self)
	}
	carol.Docker(t, "volume", "create", "shared")
	lead.Docker(t, "volume", "inspect", "shared")
	carol.dockgate("invite", "friend").Fails(t, "cannot create")

	for want, args := range map[string][]string{
		"cannot hand out":     {"x", "--role", "cluster-admin"},
		"there is no role":    {"x", "--role", "later"},
		"only that one":       {"x", "--namespace", "other"},
		"administer only":     {"x", "--host-wide", "--role", "view"},
		"--group":             {"x", "--group", "system:masters"},
		"--again":             {name, "--again"},
		"--role none":         {"x", "--role", "none"},
		"reserved":            {"system:node:x"},
		"local accounts":      {"unix:root"},
		"cannot hold a slash": {"other/x"},
		"visible characters":  {`a\b`},
		"at most 30 days":     {"x", "--ttl", "31d"},
		"in the namespace \"" + team + "\" already": {name},
	} {
		lead.dockgate(append([]string{"invite"}, args...)...).Fails(t, want)
	}
	if listed := lead.dockgate("invite", "--list", "-o", "json").OK(t); listed != "[]" {
		t.Errorf("refusals have left %s", listed)
	}

	for _, args := range [][]string{{"user", "revoke", name}, {"invite", name, "--again"}} {
		g.Command(args...).Fails(t, `did you mean "`+team+"/"+name)
	}
	lead.dockgate("user", "revoke", name).Fails(t, "only on the gateway's machine")
	expectLines(t, lead.dockgate("audit", "--user", name).OK(t), "create +logins")
	expectLines(t, lead.dockgate("audit", "--resource", "invitations").OK(t), "invited "+team+"/"+name+" with the role edit")

	// What the plain name is given later is somebody else's.
	g.AddUser(t, name, "--role", "cluster-admin", "--host-wide")
	carol.dockgate("login").OK(t)
	carol.dockgate("can-i", "use", "privileges/privileged").Fails(t, "no")
	if all := carol.contexts(t); len(all) != 2 {
		t.Errorf("she has the contexts %v", all)
	}

	g.Run(t, "user", "revoke", team+"/"+name)
	carol.Refused(t, "Unauthorized", "ps")
	lead.dockgate("invite", team+"/"+name).Fails(t, "has been used")
}

func TestALeadOnlyBindsAUserWhoExists(t *testing.T) {
	t.Parallel()
	g, name, planned := testbed.SharedGateway(t), testbed.Name("dan"), testbed.Name("planned")
	team, lead := teamWithLead(t, g)
	dan := joinBy(t, g, g.Run(t, "invite", name))
	g.WritePolicy(t, planned+".yaml", roleIn(name, "edit", team+"/"+planned))
	for _, user := range []string{name, planned, "admin"} {
		if line := lead.dockgate("invite", user, "--role", "view").OK(t); line != "" {
			t.Errorf("%s: the lead got %q", user, line)
		}
	}
	expectLines(t, lead.dockgate("user", "list").OK(t), "^"+name+" .* view .* logged in")
	dan.dockgate("login").OK(t)
	if self := dan.self(t); self.Namespace != name {
		t.Errorf("the lead has moved him to %q", self.Namespace)
	}
	dan.Docker(t, "--context", contextOf(g, team), "ps")

	// The right to invite adds members, and changes none.
	g.Run(t, "grant", name, "create", "invitations", "--namespace", team)
	dan.Docker(t, "context", "use", contextOf(g, team))
	dan.dockgate("invite", "friend", "--role", "view").OK(t)
	dan.dockgate("invite", "lead-"+team, "--role", "view").Fails(t, `cannot update resource "members"`)
	lead.dockgate("invite", name, "--role", "edit").OK(t)
	dan.Docker(t, "volume", "create", "promoted")
}

func TestAnInvitationIsCheckedAgainWhenItIsUsed(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	team, lead := teamWithLead(t, g)
	refused := func(line, want string) {
		t.Helper()
		newNewcomer(t, g).paste(line).Fails(t, want)
	}
	invite := func(name string) string { return lead.dockgate("invite", name).OK(t) }

	granted := invite("granted")
	g.WritePolicy(t, team+".yaml", roleIn(team, "cluster-admin", team+"/granted"))
	refused(granted, "has come into use")

	replaced, withdrawn := invite("twice"), invite("twice")
	refused(replaced, "is not known")
	if listed := lead.dockgate("invite", "--list").OK(t); !strings.Contains(listed, team+"/twice") || strings.Count(listed, "\n") != 2 {
		t.Errorf("the lead sees:\n%s", listed)
	}
	lead.dockgate("invite", "--withdraw", "twice").OK(t)
	refused(withdrawn, "is not known")

	g.Run(t, "invite", team+"/theirs", "--namespace", team)
	lead.dockgate("invite", "theirs").Fails(t, "someone else has invited")

	demoted, revoked := invite("demoted"), invite("revoked")
	g.Run(t, "invite", "lead-"+team, "--namespace", team, "--role", "edit")
	refused(demoted, "cannot give that access now")
	g.Run(t, "invite", "lead-"+team, "--namespace", team, "--role", "admin")
	joinBy(t, g, demoted).Docker(t, "ps")

	// This role counts in every namespace, and its holder leaves the team.
	group := testbed.Name("leads")
	g.WritePolicy(t, group+".yaml", "kind: ClusterRoleBinding\nmetadata: {name: "+group+"}\nroleRef: {kind: ClusterRole, name: admin}\n"+
		"subjects: [{kind: Group, name: "+group+"}]\n")
	deputy := joinBy(t, g, g.Run(t, "invite", "deputy-"+team, "--namespace", team, "--group", group), "--no-background")
	orphaned := deputy.dockgate("invite", "orphaned").OK(t)
	g.Run(t, "grant", "--remove", "deputy-"+team, "--role", "edit", "--namespace", team)
	refused(orphaned, "cannot give that access now")

	g.Run(t, "user", "revoke", "lead-"+team)
	refused(revoked, "cannot give that access now")

	taken, ended := testbed.Name("taken"), testbed.Name("ended")
	takenLine, endedLine := g.Run(t, "invite", taken), g.Run(t, "invite", ended)
	g.AddUser(t, taken)
	refused(takenLine, "has come into use")
	g.Run(t, "user", "revoke", ended, "--force")
	refused(endedLine, "has been revoked")
}

func TestAnAdministratorInvitesFromALaptop(t *testing.T) {
	t.Parallel()
	const policy = `
kind: Namespace
metadata: {name: web}
---
kind: RoleBinding
metadata: {name: web, namespace: web}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: User, name: erin}, {kind: Group, name: web}]
---
kind: RoleBinding
metadata: {name: guests, namespace: web}
roleRef: {kind: ClusterRole, name: view}
subjects: [{kind: User, name: guest}]
---
kind: AuthorizationConfiguration
authorizers: [{type: RBAC}, {type: ABAC, abac: {policyFile: %s}}]
`
	abac := filepath.Join(testbed.Files(t, map[string]string{"abac.jsonl": `{"apiVersion":"abac.authorization.kubernetes.io/v1beta1",` +
		`"kind":"Policy","spec":{"user":"web/ruled","namespace":"*","resource":"*"}}`}), "abac.jsonl")
	g := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"company.yaml": fmt.Sprintf(policy, abac)}})
	g.Command("invite", "ops", "--host-wide").Fails(t, "explicit --role")
	ops := joinBy(t, g, g.Run(t, "invite", "ops", "--host-wide", "--role", "cluster-admin"))
	for name, flags := range map[string][]string{"erin": nil, "frank": {"--group", "web"}} {
		joined := joinBy(t, g, ops.dockgate(append([]string{"invite", name}, flags...)...).OK(t))
		if self, all := joined.self(t), joined.contexts(t); self.User != name || self.Namespace != "web" || len(all) != 2 {
			t.Errorf("logged in as %+v, with the contexts %v", self, all)
		}
	}
	joinBy(t, g, ops.dockgate("invite", "guest", "--namespace", "web").OK(t)).Refused(t, "cannot create", "volume", "create", "data")
	ops.dockgate("invite", "erin").Fails(t, "--again")
	ops.dockgate("invite", "web").Fails(t, "is in the policy already")
	ops.dockgate("invite", "root", "--group", "system:masters").Fails(t, "only a member of")
	joinBy(t, g, ops.dockgate("invite", "erin", "--again").OK(t)).Docker(t, "ps")

	// A new laptop gets what only the old one's certificate said.
	for _, user := range [][2]string{{"frank", "web"}, {"ops", ""}} {
		name, want := user[0], user[1]
		g.Run(t, "user", "revoke", name)
		ops = joinBy(t, g, g.Run(t, "invite", name, "--again"), "--no-background")
		if self := ops.self(t); self.Namespace != want {
			t.Errorf("logged in again as %+v", self)
		}
	}
	wantEnd(t, ops.dockgate("invite", "frank", "--again", "--group", "").Run(t), 0, "has the groups: none")
	wantEnd(t, ops.dockgate("invite", "gina", "--namespace", "webb").Run(t), 0, `webb is new; did you mean "web"?`)

	// The role admin for the whole host leads every team, and is no administrator.
	desk := joinBy(t, g, ops.dockgate("invite", "desk", "--host-wide", "--role", "admin").OK(t))
	desk.dockgate("invite", "x", "--host-wide", "--role", "view").Fails(t, "take an administrator")
	desk.dockgate("invite", "x", "--namespace", "new").Fails(t, "takes no members")
	if line := desk.dockgate("invite", "ruled", "--namespace", "web").OK(t); line != "" {
		t.Errorf("a name with an ABAC rule got %q", line)
	}
	if self := joinBy(t, g, desk.dockgate("invite", "x", "--namespace", "web").OK(t)).self(t); self.User != "web/x" {
		t.Errorf("logged in as %+v", self)
	}
}

package integration

import (
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestALeadCannotDrawAnotherTeamsJobsIntoTheirNamespace(t *testing.T) {
	t.Parallel()
	c := sharedCompany(t)
	project, theirs := testbed.Name("acme/app"), testbed.Name("zapp") // which sorts after the lead's
	user := "ci:" + project + ":main"
	c.ci.SetUser(t, theirs, map[string]any{"project_path": project, "ref": "main", "ref_protected": "true"})
	token := c.ci.Token(t, "dockgate", theirs)
	c.Run(t, "grant", user, "--role", "edit", "-n", theirs)
	lead := newLedTeam(t, c.Gateway).lead
	fromLaptop(c.Gateway, lead, "invite", user).OK(t)

	job := newNewcomer(t, c.Gateway)
	wantEnd(t, job.paste(c.line, "--token-file", "-").WithStdin(token).Run(t), 0, "none of these contexts is selected")
	if current := job.Docker(t, "context", "show"); current != "default" {
		t.Errorf("the job was put into %q", current)
	}
	job.Docker(t, "--context", contextOf(c.Gateway, theirs), "ps")
	// The lead learns of no group that has nothing to do with their namespace.
	expectLines(t, lead.Do(t, "GET", "/dockgate/audit", "").Body, `"username":"`+user+`"`, `!"ci:`+project+`"`)

	c.Run(t, "grant", user, "--role", "edit", "-n", theirs, "--default")
	next := newNewcomer(t, c.Gateway)
	next.paste(c.line, "--token-file", "-").WithStdin(token).OK(t)
	if self := next.self(t); self.Namespace != theirs {
		t.Errorf("with a default, the job is in %q", self.Namespace)
	}
}

func TestOnlyTheUserChangesTheCurrentContext(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_LOGIN_TTL=6s"}})
	ops := joinBy(t, g, g.Run(t, "invite", "ops", "--host-wide", "--role", "cluster-admin"), "--no-background")
	team, hostWide := contextOf(g, "team"), contextOf(g, "host-wide")
	g.Run(t, "grant", "ops", "--role", "edit", "-n", "team")
	ops.dockgate("login").OK(t)
	ops.Docker(t, "context", "use", team)

	g.Run(t, "user", "remove", "ops", "-n", "team", "--yes")
	g.Run(t, "grant", "ops", "--role", "edit", "-n", "next")
	testbed.Eventually(t, "a renewal that nobody asked for", func() bool {
		ops.dockgate("whoami").Run(t)
		return slices.Contains(ops.contexts(t), contextOf(g, "next"))
	})
	if current := ops.Docker(t, "context", "show"); current != team {
		t.Errorf("the renewal has selected %q", current)
	}
	ops.dockgate("login").OK(t)
	if current, all := ops.Docker(t, "context", "show"), ops.contexts(t); current != hostWide || slices.Contains(all, team) {
		t.Errorf("after login the context is %q, of %v", current, all)
	}
}

func TestARemovalLeavesNoWayBackAndNoWiderOne(t *testing.T) {
	t.Parallel()
	c := newCompany(t, "12h")
	team := newLedTeam(t, c.Gateway)
	c.WritePolicy(t, "devs.yaml", "kind: ClusterRoleBinding\nmetadata: {name: devs}\nroleRef: {kind: ClusterRole, name: edit}\n"+
		`subjects: [{kind: Group, name: "oidc:devs"}, {kind: Group, name: devs}]`+"\n")

	// Only its defaultFor keeps the group's role inside a namespace, and the provider still knows the user.
	alice := c.hire(t, "devs")
	c.Run(t, "grant", alice.user, "--role", "view", "-n", team.name, "--default")
	expectLines(t, c.Run(t, "user", "remove", alice.user, "--yes"), "defaultFor .* would let them act host-wide")
	testbed.Eventually(t, "a sign-in after the removal", func() bool {
		return !strings.Contains(c.byToken(t, c.people.Token(t, "dockgate", alice.account)).Run(t).Stderr, "has been revoked")
	})
	expectLines(t, c.byToken(t, c.people.Token(t, "dockgate", alice.account)).OK(t), "in the namespace "+team.name, "!host-wide")

	// No binding puts this user in the namespace, but only the invitation.
	bob := joinBy(t, c.Gateway, c.Run(t, "invite", "bob", "--group", "devs", "--role", "none", "-n", team.name), "--no-background")
	c.Run(t, "grant", "bob", "--role", "edit", "-n", "other")
	// The group's role counts in every namespace, so only leaving one keeps a certificate out of it.
	leaves := func(user newcomer, want string, change *testbed.Cmd) {
		t.Helper()
		made, refused := testbed.Name("made"), testbed.Name("refused")
		events := user.Command("events").Start(t)
		events.Until(t, "show an event", func() bool {
			user.Docker(t, "volume", "rm", user.Docker(t, "volume", "create", made))
			return strings.Contains(events.Stdout(), made)
		})
		change.OK(t)
		user.Refused(t, want, "volume", "create", refused)
		c.Engine.NeverSaw(t, refused)
		events.Wait(t)
	}
	leaves(bob, "is no longer in the namespace", fromLaptop(c.Gateway, team.lead, "user", "remove", "bob", "--yes"))
	expectLines(t, bob.dockgate("login").OK(t), "in the namespace other", "!"+team.name)
	leaves(bob, "is no longer in the namespace", c.Command("user", "move", "bob", "third"))

	// What everyone has host-wide is not meant for a certificate without a namespace.
	ops := c.hire(t)
	c.Run(t, "grant", ops.user, "--role", "view", "--host-wide")
	c.logIn(t, ops, "--no-background")
	ops.Docker(t, "ps")
	c.Run(t, "grant", "--remove", ops.user, "--role", "view", "--host-wide")
	ops.Refused(t, "no longer works host-wide", "ps")

	joinBy(t, c.Gateway, fromLaptop(c.Gateway, team.lead, "invite", "double").OK(t), "--no-background")
	expectLines(t, c.Run(t, "user", "remove", team.lead.Name, "--yes"), "whom they invited.*"+team.name+"/double")
}

func TestALeadCannotFillTheStateFolder(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{})
	team := newLedTeam(t, g)
	var bindings []string
	for range 997 {
		bindings = append(bindings, roleIn(team.name, "view", "somebody"))
	}
	g.WritePolicy(t, "crowd.yaml", strings.Join(bindings, "---\n"))
	joinBy(t, g, fromLaptop(g, team.lead, "invite", "last").OK(t), "--no-background")
	fromLaptop(g, team.lead, "invite", "more").Fails(t, "at the limit of 1000")
	g.Run(t, "invite", "more", "-n", team.name)
}

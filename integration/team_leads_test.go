package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"dockgate/integration/testbed"
)

// fromLaptop prepares a dockgate command that has only the user's Docker variables, and no state folder.
func fromLaptop(gate *testbed.Gateway, user *testbed.Client, args ...string) *testbed.Cmd {
	return testbed.Command(gate.Binary, args...).WithEnv(user.Env()...)
}

// expectLines checks text for patterns, of which those that start with "!" must not match.
func expectLines(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		wanted, unwanted := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile("(?m)"+wanted).MatchString(text) == unwanted {
			t.Errorf("want %s in:\n%s", pattern, text)
		}
	}
}

// ledTeam is a namespace with a lead and a member.
type ledTeam struct {
	name         string
	lead, member *testbed.Client
}

func newLedTeam(t *testing.T, gate *testbed.Gateway) ledTeam {
	t.Helper()
	name := testbed.Name("team")
	return ledTeam{name, gate.AddUser(t, testbed.Name("lead"), "-n", name, "--role", "admin"), gate.AddUser(t, testbed.Name("member"), "-n", name)}
}

func TestCoreTeamLeadRunsTheirTeam(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "gateway that can write to a test's own folder")
	gate := testbed.SharedGateway(t)
	team, other := newLedTeam(t, gate), newLedTeam(t, gate)
	member := team.member
	asLead := func(args ...string) *testbed.Cmd { return fromLaptop(gate, team.lead, args...) }
	// The member is in the other team too.
	bundle := filepath.Join(t.TempDir(), "second")
	gate.Run(t, "user", "add", member.Name, "-n", other.name, "--out", bundle)
	elsewhere := testbed.NewClient(t, member.Host, bundle)
	elsewhere.Docker(t, "volume", "create", "not-for-this-lead")

	expectLines(t, asLead("user", "list").OK(t), "^"+member.Name+" +"+team.name+" +- +edit .* valid", " admin .* valid", "!"+other.name, "!^admin")
	asLead("user", "list", "-n", other.name).Fails(t, "can administer only that one")
	asLead("user", "list", "--host-wide").Fails(t, "can administer only that one")
	expectLines(t, asLead("usage").OK(t), team.name, "!"+other.name)
	fromLaptop(gate, member, "user", "list").Fails(t, `cannot list resource "members"`)

	gate.Run(t, "grant", team.lead.Name, "use", "hostimages", testbed.Image)
	box := team.lead.Sleeper(t, "--pull", "never", "--network", "none")
	shell := member.Command("exec", "-i", box, "sh", "-c", "echo ready; cat").Start(t)
	shell.WaitFor(t, "ready")
	events := member.Command("events", "--since", "1h").Start(t)
	events.Until(t, "an event", func() bool { // other tests' events may have pushed the exec out of the replay
		team.lead.Docker(t, "exec", box, "true")
		return strings.Contains(events.Stdout(), "exec_start")
	})
	asLead("grant", member.Name, "--role", "cluster-admin").Fails(t, `cannot hand out the role "cluster-admin"`)
	asLead("grant", other.member.Name, "--role", "view").Fails(t, "has no member")
	expectLines(t, asLead("grant", member.Name, "--role", "view").OK(t), "now has the role view", "!"+gate.Dir)
	shell.Wait(t) // it rested on a right that is gone, and the events do not
	member.Refused(t, "cannot create", "volume", "create", "refused-to-a-viewer")
	team.lead.Docker(t, "exec", box, "echo", "still-watching")
	events.WaitFor(t, "still-watching")

	asLead("user", "remove", other.member.Name, "--yes").Fails(t, "has no member")
	asLead("user", "remove", member.Name).WithStdin("n\n").Fails(t, "the role view, in the namespace "+team.name)
	member.Docker(t, "ps")
	asLead("user", "remove", member.Name).WithStdin("y\n").OK(t)
	member.Refused(t, "", "ps")
	events.Wait(t)
	elsewhere.Docker(t, "volume", "rm", "not-for-this-lead")
	expectLines(t, asLead("user", "list").OK(t), "!"+member.Name)

	expectLines(t, asLead("audit", "--since", "1h").OK(t), "echo ready", "refused-to-a-viewer.*refused 403", "200 +grant .* --role view",
		"cannot hand out", "removed "+member.Name, "!not-for-this-lead")
	asLead("audit", "-n", other.name).Fails(t, "can administer only that one")
	fromLaptop(gate, other.member, "audit").Fails(t, `cannot list resource "auditevents"`)
	gate.Engine.NeverSaw(t, "/dockgate/members")
	gate.Engine.NeverSaw(t, "refused-to-a-viewer")
}

func TestLeadsGrantOnlyWhatTheyHold(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	team := newLedTeam(t, gate)
	name := team.member.Name
	grant := func(args ...string) *testbed.Cmd {
		return fromLaptop(gate, team.lead, append([]string{"grant"}, args...)...)
	}
	grant(name, "--role", "view").OK(t)
	grant(name, "create", "volumes").OK(t)
	team.member.Docker(t, "volume", "create", "granted")
	grant("--remove", name, "create", "volumes").OK(t)
	team.member.Refused(t, "cannot create", "volume", "create", "taken-back")
	team.lead.Docker(t, "volume", "rm", "granted")

	grant(name, "list", "containers/checkpoints").Fails(t, "they lack: list containers/checkpoints")
	grant(name, "*", "volumes").Fails(t, "they lack: * volumes")
	gate.Run(t, "grant", team.lead.Name, "use", "privileges", "low-ports")
	grant(name, "use", "privileges", "low-ports").Fails(t, "concern the whole host")
	grant(name, "--role", "edit", "--default").Fails(t, "concern the whole host")
	grant("--group", "system:authenticated", "--role", "view").Fails(t, "has no group")
	fromLaptop(gate, team.lead, "user", "move", name, "elsewhere").Fails(t, "takes an administrator")
	fromLaptop(gate, team.member, "grant", name, "--role", "edit").Fails(t, `cannot update resource "members"`)

	for body, status := range map[string]int{
		`{"role":"view"}`: http.StatusOK, `{"role":"view","new":1}`: http.StatusBadRequest, `{"role":"view"} x`: http.StatusBadRequest,
		`{}`: http.StatusBadRequest, strings.Repeat(" ", 65<<10): http.StatusRequestEntityTooLarge,
	} {
		if reply := team.lead.Do(t, "POST", "/dockgate/grants?name="+name, body); reply.Status != status {
			t.Errorf("%.40s: got %v, want %d", body, reply, status)
		}
	}
}

func TestALoginSurvivesLeavingOneTeam(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	first, second := newLedTeam(t, gate), newLedTeam(t, gate)
	asLead := func(args ...string) *testbed.Cmd { return fromLaptop(gate, first.lead, args...) }
	carol, name := joinBy(t, gate, asLead("invite", "carol").OK(t)), first.name+"/carol"
	unused := asLead("invite", "dave").OK(t)
	expectLines(t, asLead("user", "list").OK(t), "^"+name+" .* edit .* logged in", "/dave .* invited")
	expectLines(t, asLead("user", "remove", "dave", "--yes").OK(t), "the invitation for")
	newNewcomer(t, gate).paste(unused).Fails(t, "invitation")

	gate.Run(t, "grant", name, "--role", "edit", "-n", second.name)
	asLead("user", "remove", "carol", "--yes").OK(t)
	carol.Refused(t, "is no longer in the namespace", "ps")
	expectLines(t, asLead("user", "list").OK(t), "!carol")
	carol.dockgate("login").OK(t)
	carol.Docker(t, "--context", contextOf(gate, second.name), "ps")

	third := testbed.Name("team")
	gate.Run(t, "user", "move", name, third)
	carol.dockgate("login").OK(t)
	carol.Docker(t, "--context", contextOf(gate, third), "ps")
	gate.Command("user", "renew", name).Fails(t, "renews itself")
	gate.Run(t, "user", "remove", name, "--yes")
	carol.Refused(t, "", "--context", contextOf(gate, third), "ps")
	carol.dockgate("login").Fails(t, "revoked")
}

func TestRemovalReachesSocketsAndUsersWithoutCertificates(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testbed.Files(t, nil), "tool.sock")
	engine := testbed.NewEngine(t, testbed.EngineOptions{}) // on the shared one, other tests' events push earlier ones out of the replay
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine, Env: []string{"DOCKGATE_PINNED=tool=unix://" + path}})
	team := newLedTeam(t, gate)
	gate.Run(t, "grant", "tool", "--role", "edit", "-n", team.name, "--default")
	gate.Run(t, "grant", "--group", "system:authenticated", "use", "hostimages", testbed.Image)
	tool := testbed.NewClient(t, "unix://"+path, "")
	leadsSocket, membersSocket, toolsSocket := socketOfNew(t, gate, team.lead), socketOfNew(t, gate, team.member), socketOfNew(t, gate, tool)

	fromLaptop(gate, leadsSocket, "whoami").OK(t)
	for _, args := range [][]string{{"grant", team.member.Name, "--role", "admin"}, {"user", "list"}, {"user", "remove", "tool", "--yes"}} {
		fromLaptop(gate, leadsSocket, args...).Fails(t, "from a container's socket or a sandbox")
	}

	inSandbox := fromLaptop(gate, tool, "sandbox", "--", "sh", "-c", "docker volume create made; docker events --since 1h").Start(t)
	inSandbox.WaitFor(t, "volume create")
	for name, socket := range map[string]*testbed.Client{team.member.Name: membersSocket, "tool": toolsSocket} {
		events := socket.Command("events", "--since", "1h").Start(t)
		marker := socket.Docker(t, "volume", "create", testbed.Name("marker"))
		events.WaitFor(t, marker)
		fromLaptop(gate, team.lead, "user", "remove", name, "--yes").OK(t)
		socket.Refused(t, "", "ps")
		events.Wait(t)
	}
	inSandbox.Wait(t)
	tool.Refused(t, "in the namespace", "ps") // and not host-wide
	leadsSocket.Docker(t, "ps")

	// A later holder of the name is not reached through what the earlier one left.
	expectLines(t, gate.Run(t, "user", "remove", "tool", "--yes"), "sockets of their containers: 1", "defaultFor", "DOCKGATE_PINNED")
	gate.AddUser(t, "tool")
	testbed.Eventually(t, "the listener to know the new user", func() bool { return tool.Do(t, "GET", "/containers/json", "").Status == http.StatusOK })
	toolsSocket.Refused(t, "", "ps")
}

func TestAdministratorWorksFromALaptop(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	team, admin := newLedTeam(t, gate), gate.Admin(t)
	remote := func(args ...string) *testbed.Cmd { return fromLaptop(gate, admin, args...) }
	name := testbed.Name("alice")
	alice := gate.AddUser(t, name)
	remote("grant", name, "use", "hostimages", testbed.Image).OK(t)
	alice.Docker(t, "volume", "create", "private")
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", name, "--yes") })

	follow := remote("audit", "--follow", "--user", name).Start(t)
	follow.WaitFor(t, "private")
	alice.Refused(t, "privileged", "create", "--pull", "never", "--privileged", testbed.Image, "true")
	follow.WaitFor(t, "refused 403")
	remote("grant", name, "use", "privileges", "privileged").OK(t)
	alice.Docker(t, "create", "--pull", "never", "--privileged", "--userns", "host", testbed.Image, "true")
	remote("grant", "--remove", name, "use", "privileges", "privileged").OK(t)
	alice.Refused(t, "privileged", "create", "--pull", "never", "--privileged", testbed.Image, "true")

	remote("user", "move", team.member.Name, testbed.Name("new")).OK(t)
	if reply := team.member.Do(t, "GET", "/containers/json", ""); reply.Status != http.StatusUnauthorized {
		t.Errorf("the old bundle: %v", reply)
	}
	expectLines(t, fromLaptop(gate, gate.User(t, team.member.Name), "whoami").OK(t), "^Namespace +new")

	// One who administers the whole host's teams is still no root.
	office := gate.AddUser(t, "office", "--role", "admin", "--host-wide")
	fromLaptop(gate, office, "grant", name, "--role", "view").OK(t)
	fromLaptop(gate, office, "grant", "office", "use", "privileges", "privileged").Fails(t, "they lack")
	fromLaptop(gate, office, "user", "remove", "admin", "--yes").Fails(t, "only a member of system:masters")

	remote("user", "remove", name+"x", "--yes").Fails(t, "did you mean")
	expectLines(t, remote("user", "remove", name, "--yes").OK(t), "the certificate", "dockgate namespace clean "+name)
	alice.Refused(t, "", "ps")
	expectLines(t, remote("user", "list").OK(t), "^"+name+" .* revoked", "^"+team.lead.Name+" .* admin .* valid")
	gate.Command("user", "add", name).Fails(t, "would share all that it holds")
	if kept := admin.Docker(t, "volume", "ls", "--quiet", "--filter", "name="+name); kept == "" {
		t.Error("the user's volume is gone")
	}

	t.Run("edits from the gateway and from commands lose nothing", func(t *testing.T) {
		const each = 6
		var commands []*testbed.Process
		var calls sync.WaitGroup
		for i := range each {
			commands = append(commands, gate.Command("grant", team.lead.Name, "get", "volumes", fmt.Sprint("local", i)).Start(t))
			calls.Go(func() {
				body := strings.NewReader(fmt.Sprintf(`{"right":["get","volumes","remote%d"]}`, i))
				if reply, err := admin.HTTP.Post(admin.URL("/dockgate/grants?name="+team.lead.Name), "application/json", body); err == nil {
					_ = reply.Body.Close() // the file says what was done
				}
			})
		}
		calls.Wait()
		for _, command := range commands {
			command.Wait(t)
		}
		text, err := os.ReadFile(gate.PolicyFile("users/" + team.lead.Name + ".yaml"))
		testbed.Check(t, err)
		if got := strings.Count(string(text), "resourceNames"); got != 2*each {
			t.Errorf("%d rules in:\n%s", got, text)
		}
	})

	t.Run("the state folder wins over DOCKER_HOST", func(t *testing.T) {
		onServer := func(args ...string) *testbed.Cmd { return gate.Command(args...).WithEnv(team.lead.Env()...) }
		expectLines(t, onServer("user", "list").OK(t), "^admin")
		result := onServer("user", "list", "--remote").Run(t)
		expectLines(t, result.Output(), "^Gateway: tcp://", "^"+team.lead.Name, "!^admin")
		onServer("user", "list", "--remote", "--dir", gate.Dir).Fails(t, "choose one")
	})
}

func TestAuditShowsRunsAndBuilds(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	team := newLedTeam(t, gate)
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", team.name, "--yes") })
	gate.Run(t, "grant", team.member.Name, "use", "hostimages", testbed.Image)
	team.member.Docker(t, "create", "--pull", "never", "-p", "8080:80", "-p", "53/udp", "-e", "KEY=hidden-variable", testbed.Image, "serve", "--password", "hidden-word")
	dir := testbed.Files(t, map[string]string{"Dockerfile": "FROM scratch\nARG KEY\nCOPY Dockerfile /\n"})
	for tag, builder := range map[string]string{"classic": "DOCKER_BUILDKIT=0", "buildkit": "DOCKER_BUILDKIT=1"} {
		team.member.Command("build", "--build-arg", "KEY=hidden-argument", "-t", tag+":1", "-t", tag+":2", dir).WithEnv(builder).OK(t)
	}
	var table string
	testbed.Eventually(t, "the ends of both builds", func() bool { // an event may follow its reply
		table = fromLaptop(gate, team.lead, "audit").OK(t)
		return len(regexp.MustCompile(`ended 200 +-t `).FindAllString(table, -1)) >= 2
	})
	expectLines(t, table, "-p 53/udp -p 8080:80 "+regexp.QuoteMeta(testbed.Image)+" serve --password REDACTED",
		"-t classic:1 -t classic:2", "ended 200 +-t buildkit:1 -t buildkit:2")
	expectLines(t, fromLaptop(gate, team.lead, "audit", "-o", "json").OK(t), `"tags":\["buildkit:1"`, "!hidden-")
	// On the server the same events are there, though the log goes to standard output.
	onServer := gate.Command("audit", "-n", team.name)
	null, err := os.Open(os.DevNull)
	testbed.Check(t, err)
	defer func() { testbed.Check(t, null.Close()) }()
	onServer.Stdin = null
	expectLines(t, onServer.OK(t), "-t buildkit:1")
}

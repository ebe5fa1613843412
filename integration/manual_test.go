package integration

import (
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// The manual's examples run in its order and as they are written, but for the names. The package's
// are in integration/dist, and the tools' for CI in tools_examples_test.go.
func TestTheManualsExamplesRun(t *testing.T) {
	t.Parallel()
	// The examples report on the whole host, so it must hold no other test's namespaces.
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{})})
	team, project, user, port := testbed.Name("team"), testbed.Name("web"), testbed.Name("alice"), testbed.Port()
	examples := func(page, heading string) []string {
		return testbed.Examples(t, "docs/"+page, heading, "docker.example.com", "localhost", "webshop", project, "shop", team, "alice", user)
	}
	shell := func(script string) *testbed.Cmd {
		return testbed.Command("sh", "-ec", "PATH=$0:$PATH\n"+script, filepath.Dir(gate.Binary))
	}
	onServer := func(script string) string { return shell(script).WithEnv(gate.Env...).WithStdin("y\n").OK(t) }
	onLaptop := func(n newcomer, script string) *testbed.Cmd { return shell(script).WithEnv(n.Env()...) }
	says := func(output, want string) {
		t.Helper()
		if !strings.Contains(output, want) {
			t.Errorf("no %q in:\n%s", want, output)
		}
	}

	says(onServer(examples("team-server.md", "Prepare the host")[0]), "system:masters")
	gate.WritePolicy(t, "company.yaml", examples("team-server.md", "Write one policy file")[0])
	inviting := examples("team-server.md", "Invite people")
	lines := strings.Split(onServer(inviting[0]), "\n")
	alice, bob := joinBy(t, gate, lines[0], "--no-background"), joinBy(t, gate, lines[1], "--no-background")
	says(onLaptop(bob, inviting[1]).OK(t), team+"/carol")
	oidc := examples("team-server.md", "Or let the company's provider decide")
	gate.WritePolicy(t, "oidc.yaml", oidc[0]) // no token comes, so the provider is never asked
	says(onServer(oidc[1]), "dockgate login ")

	gate.Engine.Raw(t).Docker(t, "volume", "create", "--label", "com.docker.compose.project="+project, project+"_data")
	onServer(examples("team-server.md", "Bring in what already runs")[0])
	wantLines(t, "the team's volumes", bob.Docker(t, "volume", "ls", "-q"), project+"_data")

	gate.Run(t, "grant", user, "use", "hostimages", testbed.Image)
	folder := testbed.Files(t, map[string]string{"src/index.html": "hello", "compose.yaml": `services: {web: {image: "` + testbed.Image +
		`", pull_policy: never, command: httpd -f -h /app, stop_signal: SIGKILL, volumes: [./src:/app], ports: ["` + port + `:80"]}}`})
	says(onLaptop(alice, examples("laptop.md", "Connect")[0]).In(folder).OK(t), port)
	wantLines(t, "her file", alice.Command("compose", "exec", "web", "cat", "/app/index.html").In(folder).OK(t), "hello")
	alice.Command("compose", "down").In(folder).OK(t)

	refusal := examples("operations.md", "Answer a refusal")
	command, message, _ := strings.Cut(strings.TrimPrefix(refusal[0], "$ "), "\n")
	onLaptop(alice, command).Fails(t, strings.TrimPrefix(strings.TrimSpace(message), "docker: "))
	says(onServer(refusal[1]), "/srv/datasets")
	says(onServer(examples("tools.md", "For the whole host")[0]), "env.sh")
	onServer(examples("operations.md", "Change people")[0])
	if alice.Try(t, "ps").Code == 0 {
		t.Error("a removed user is served")
	}
	gate.Command("invite", user, "--again").Fails(t, "was closed")
	says(onServer(examples("operations.md", "Watch the machine")[0]), "NET_ADMIN")
}

//go:build dist

package dist

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// server is an installed gateway that other machines can reach.
type server struct {
	engine *testbed.Engine
	// shell prepares a script of the administrator's, in which dockgate is a command.
	shell func(script string) *testbed.Cmd
	// savePolicy puts a file into the policy folder.
	savePolicy func(t *testing.T, name, text string)
}

// examples returns the code under a heading of docs/team-server.md, with the server's address for its name.
func (s *server) examples(t *testing.T, heading string) []string {
	t.Helper()
	return testbed.Examples(t, "docs/team-server.md", heading, "docker.example.com", s.engine.IP)
}

// person has a laptop with the released program, and a project that serves their own files on port 8080.
type person struct {
	*testbed.Laptop
	project string
	env     []string
}

const site = `services: {web: {image: "` + testbed.Image + `", pull_policy: never, command: httpd -f -h /app, stop_signal: SIGKILL, ` +
	`volumes: [./src:/app], ports: ["8080:80"]}}`

// join runs the line of an invitation on a new laptop, and imports the image there.
func join(t *testing.T, programs, line string) *person {
	t.Helper()
	nobody := testbed.NewClient(t, "", "")
	p := &person{
		Laptop:  testbed.NewBareLaptop(t, nobody),
		project: testbed.Files(t, map[string]string{"compose.yaml": site, "src/index.html": "hello"}),
		env:     append(nobody.Env(), "PROGRAMS="+programs),
	}
	t.Cleanup(func() { p.shell("dockgate logout").Run(t) })
	p.shell(line).OK(t)
	p.shell("docker import - " + testbed.Image).WithStdin(busybox(t)).OK(t)
	return p
}

// busybox returns the files of [testbed.Image] as an archive.
func busybox(t *testing.T) string {
	t.Helper()
	raw := testbed.SharedEngine(t).Raw(t)
	return raw.Try(t, "export", raw.Docker(t, "create", testbed.Image)).Stdout
}

func (p *person) shell(script string) *testbed.Cmd {
	return p.On(testbed.Command("sh", "-ec", "PATH=$PROGRAMS:$PATH\n"+script).WithEnv(p.env...).In(p.project))
}

func says(t *testing.T, output, want string) {
	t.Helper()
	if !strings.Contains(output, want) {
		t.Errorf("no %q in:\n%s", want, output)
	}
}

// setUpTeam follows docs/team-server.md from after the installation, and has each person work. It
// returns alice, who is still connected and has her page on localhost.
func (s *server) setUpTeam(t *testing.T) *person {
	t.Helper()
	programs := unpackArchive(t)
	says(t, s.shell(s.examples(t, "Prepare the host")[0]).OK(t), "system:masters")
	s.savePolicy(t, "company.yaml", s.examples(t, "Write one policy file")[0])
	inviting := s.examples(t, "Invite people")
	lines := strings.Split(s.shell(inviting[0]).OK(t), "\n")
	alice, bob := join(t, programs, lines[0]), join(t, programs, lines[1])

	t.Run("connect", func(t *testing.T) { useOwnFilesAndPorts(t, alice) })
	t.Run("sandbox", func(t *testing.T) { useSandbox(t, alice) })
	t.Run("socket", func(t *testing.T) { useSocket(t, bob, programs) })
	t.Run("lead", func(t *testing.T) { lead(t, bob, programs, inviting[1]) })
	t.Run("quota", func(t *testing.T) { s.meetQuota(t, bob) })
	t.Run("adopt", func(t *testing.T) { s.adopt(t, bob) })
	return alice
}

func useOwnFilesAndPorts(t *testing.T, p *person) {
	says(t, p.shell(testbed.Examples(t, "docs/laptop.md", "Connect")[0]).OK(t), "8080")
	p.shell("dockgate connect").OK(t)
	p.AwaitPage(t, "8080", "hello")
	p.shell(`docker run --rm --pull never -v "$PWD/src":/w busybox sh -c 'echo -n changed >/w/index.html'; grep changed src/index.html`).OK(t)
	p.AwaitPage(t, "8080", "changed")
	says(t, p.shell(`printf 'FROM busybox\nRUN echo built >/said' | docker build --tag app -; docker run --rm app cat /said`).OK(t), "built")
}

func useSandbox(t *testing.T, p *person) {
	p.shell(`dockgate sandbox --role ci-runner --ttl 30m -- docker run --name job --pull never -v "$PWD":/w busybox touch /w/made; test -e made`).OK(t)
	p.shell("docker inspect job").Fails(t, "job")
}

// useSocket calls the gateway from a container that mounts the Docker socket.
func useSocket(t *testing.T, p *person, programs string) {
	p.shell("docker create --name tool --pull never -v /run/docker.sock:/run/docker.sock -e DOCKER_HOST=unix:///run/docker.sock busybox /dockgate whoami").OK(t)
	says(t, p.shell("docker cp "+filepath.Join(programs, "dockgate")+" tool:/; docker start --attach tool; docker rm tool").OK(t), "bob")
}

// lead has the team's lead write to the policy folder and the CA's, through the gateway.
func lead(t *testing.T, bob *person, programs, commands string) {
	output := bob.shell(commands).OK(t)
	says(t, output, "32GiB")
	line, _, _ := strings.Cut(output, "\n")
	carol := join(t, programs, line)
	says(t, bob.shell("dockgate audit --since 1h").OK(t), "shop/carol")
	bob.shell("dockgate grant shop/carol --role view").OK(t)
	carol.shell("docker volume create data").Fails(t, "cannot create")
	carol.shell("docker ps").OK(t)
	bob.shell("dockgate user remove shop/carol --yes").OK(t)
	testbed.Eventually(t, "carol to be refused", func() bool { return carol.shell("docker ps").Run(t).Code != 0 })
}

// meetQuota checks that the helpers set the cgroup's limits and measure the disk.
func (s *server) meetQuota(t *testing.T, bob *person) {
	bob.shell("docker run --rm --pull never -v large:/v busybox dd if=/dev/zero of=/v/file bs=1M count=300").OK(t)
	limit := s.engine.Cgroup("pids", "/dockgate/ns-shop/pids.max")
	text, err := os.ReadFile(limit)
	testbed.Check(t, err)
	says(t, string(text), "8192")
	testbed.Eventually(t, "usage to count the volume", func() bool { return strings.Contains(bob.shell("dockgate usage").OK(t), "large") })
	says(t, s.shell("dockgate namespace list").OK(t), "/32GiB")
}

func (s *server) adopt(t *testing.T, bob *person) {
	project := testbed.Files(t, map[string]string{"compose.yaml": `{name: webshop, volumes: {data: {}}, services: {db: {image: "` + testbed.Image +
		`", pull_policy: never, command: sleep 1d, stop_signal: SIGKILL, volumes: [data:/data]}}}`})
	raw := s.engine.Raw(t)
	raw.Command("compose", "up", "--detach").In(project).OK(t)
	raw.Docker(t, "exec", "webshop-db-1", "sh", "-c", "echo orders >/data/file")
	s.shell(s.examples(t, "Bring in what already runs")[0]).WithStdin("y\n").OK(t)
	says(t, bob.shell("docker exec webshop-db-1 cat /data/file").OK(t), "orders")
}

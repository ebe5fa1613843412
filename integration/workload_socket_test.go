package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
)

const (
	daemonSocket = "/var/run/docker.sock"
	socketBind   = daemonSocket + ":" + daemonSocket
	// cliImage is busybox with the docker CLI, and with /var/run as a link to /run.
	cliImage = "docker-cli:latest"
)

// socketDir returns a short path that every account can reach.
func socketDir(t testing.TB) string {
	t.Helper()
	testbed.Require(t)
	dir := "/run/" + testbed.Name("s")
	testbed.Check(t, os.Mkdir(dir, 0o755))
	return dir
}

var (
	sharedSocketGateway testbed.Shared[testbed.Gateway]
	sharedCLIImage      testbed.Shared[struct{}]
)

func importCLIImage(t testing.TB, engine *testbed.Engine) {
	t.Helper()
	testbed.Command("sh", "-euc", `
		mkdir bin run var etc
		ln -s /run var/run
		cp /bin/busybox "$1/usr/bin/docker" bin/
		for applet in sh sleep test rm chmod; do ln -s busybox bin/$applet; done
		for library in $(chroot "$1" ldd /usr/bin/docker | grep -o '/[^ ]*'); do
			mkdir -p ".${library%/*}"
			chroot "$1" cat "$library" >".$library"
		done
		chmod -R 755 .
		tar -c . | docker import --change 'ENV PATH=/bin' - "$0"`, cliImage, testbed.CachePath(t, "engine-28")).
		In(testbed.Files(t, nil)).WithEnv(engine.Raw(t).Env()...).OK(t)
}

func newSocketGateway(t testing.TB, options testbed.GatewayOptions) *testbed.Gateway {
	t.Helper()
	if options.Engine != nil {
		importCLIImage(t, options.Engine)
	} else {
		sharedCLIImage.Get(t, func(t testing.TB) *struct{} { importCLIImage(t, testbed.SharedEngine(t)); return &struct{}{} })
	}
	options.Env = append(options.Env, "DOCKGATE_WORKLOAD_DIR="+testbed.Files(t, nil)) // a rootless engine has its own /run
	options.Policy = map[string]string{"images.yaml": `
kind: ClusterRole
metadata: {name: images}
rules: [{verbs: [use], resources: [hostimages], resourceNames: ["` + cliImage + `", "` + testbed.Image + `"]}]
---
kind: ClusterRoleBinding
metadata: {name: images}
roleRef: {kind: ClusterRole, name: images}
subjects: [{kind: Group, name: "system:authenticated"}]
`}
	return testbed.NewGateway(t, options)
}

func socketGateway(t *testing.T) *testbed.Gateway {
	t.Helper()
	testbed.SharedEngine(t)
	gate := sharedSocketGateway.Get(t, func(t testing.TB) *testbed.Gateway { return newSocketGateway(t, testbed.GatewayOptions{}) })
	gate.CheckLogAfter(t)
	return gate
}

// job is a running container with the docker CLI. The test enters it on the daemon's own socket.
type job struct {
	id  string
	raw *testbed.Client
}

func startJob(t *testing.T, gate *testbed.Gateway, user *testbed.Client, flags ...string) job {
	t.Helper()
	j := job{raw: gate.Engine.Raw(t)}
	j.id = user.Docker(t, slices.Concat([]string{"run", "-d", "--network", "none", "--stop-timeout", "0"}, flags, []string{cliImage, "sleep", "1000"})...)
	t.Cleanup(func() { j.raw.Try(t, "rm", "-f", j.id) })
	return j
}

// docker prepares a docker command inside the container, as an unprivileged user.
func (j job) docker(args ...string) *testbed.Cmd {
	return j.raw.Command(append([]string{"exec", "--user", "1234:1234", j.id, "docker"}, args...)...)
}

// folder is the host folder of the container's socket.
func (j job) folder(t *testing.T) string {
	t.Helper()
	return j.raw.Docker(t, "inspect", "-f", `{{range .Mounts}}{{if eq .Destination "/.dockgate"}}{{.Source}}{{end}}{{end}}`, j.id)
}

// wantActsAs checks whose name a refusal of the socket has in it.
func (j job) wantActsAs(t *testing.T, user string, flags ...string) {
	t.Helper()
	j.docker(append(flags, "create", "--privileged", testbed.Image)...).Fails(t, fmt.Sprintf("User %q cannot use", user))
}

func TestCoreWorkloadSocketActsAsItsOwner(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	alice := gate.AddUser(t, testbed.Name("alice"), "--group", "developers")
	outsider := gate.Engine.Raw(t).Sleeper(t, "--network", "none")
	j := startJob(t, gate, alice, "--name", "job", "-v", socketBind)

	if seen := j.docker("ps", "--format", "{{.Names}}").OK(t); seen != "job" {
		t.Errorf("the job sees %q, want only itself", seen)
	}
	j.docker("rm", "-f", outsider).Run(t)
	gate.Engine.NeverSaw(t, "DELETE", "/containers/"+outsider)
	j.wantActsAs(t, alice.Name)

	// A job's containers can have the socket too.
	volume := testbed.Name("made")
	j.docker("run", "--rm", "--network", "none", "-v", socketBind, cliImage, "docker", "volume", "create", volume).OK(t)
	alice.Docker(t, "volume", "rm", volume)
	awaitEvent(t, gate.Stdout, "both the user and the container", func(e *audit.Event) bool {
		return e.User.Username == alice.Name && slices.Contains(e.User.Groups, "developers") && slices.Equal(e.User.Extra[audit.ContainerKey], []string{j.id})
	})

	// Root in the container cannot change the socket, and other accounts of the host cannot reach it.
	alice.Refused(t, "Read-only file system", "exec", "job", "rm", "/.dockgate/docker.sock")
	alice.Refused(t, "Read-only file system", "exec", "job", "chmod", "0", daemonSocket)
	asAccount(t, "65534", "unix://"+j.folder(t)+"/docker.sock", "ps").Fails(t, "permission denied")
}

func TestWorkloadSocketSpellings(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	alice := gate.AddUser(t, testbed.Name("alice"))
	for name, c := range map[string]struct {
		flags  []string
		target string
	}{
		"under /run, read-only": {[]string{"-v", "/run/docker.sock:/run/docker.sock:ro"}, daemonSocket},
		"as a mount, elsewhere": {[]string{"--mount", "type=bind,src=/var/run//docker.sock,dst=/a/b/engine.sock"}, "/a/b/engine.sock"},
		"the upstream's path":   {[]string{"-v", gate.Engine.Socket + ":" + daemonSocket}, daemonSocket},
		"below a tmpfs":         {[]string{"--read-only", "--tmpfs", "/run", "-v", socketBind}, daemonSocket},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			startJob(t, gate, alice, c.flags...).wantActsAs(t, alice.Name, "-H", "unix://"+c.target)
		})
	}
	t.Run("an image without /var/run", func(t *testing.T) {
		t.Parallel()
		alice.Docker(t, "run", "--rm", "--network", "none", "-v", socketBind, testbed.Image, "test", "-S", daemonSocket)
	})
	t.Run("a failure leaves nothing", func(t *testing.T) {
		t.Parallel()
		bob := gate.AddUser(t, testbed.Name("bob"))
		bob.Refused(t, "cannot place the Docker socket", "create", "-v", daemonSocket+":/bin", testbed.Image)
		bob.Refused(t, "Duplicate mount point", "create", "-v", socketBind, "--tmpfs", "/.dockgate", testbed.Image)
		if left := bob.Docker(t, "ps", "-aq"); left != "" {
			t.Errorf("left the container %s", left)
		}
		testbed.Command("grep", "-r", bob.Name, filepath.Join(gate.Dir, "workloads")).Fails(t, "")
	})
	t.Run("only the socket is replaced", func(t *testing.T) {
		t.Parallel()
		name := testbed.Name("refused")
		alice.Refused(t, `needs hostpaths "/var/run"`, "create", "--name", name, "-v", socketBind, "-v", "/var/run:/host", testbed.Image)
		gate.Engine.NeverSaw(t, "POST", name)
	})
}

func TestWorkloadSocketIsInheritedHoweverItWasPlaced(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	alice := gate.AddUser(t, testbed.Name("alice"))
	for _, flags := range [][]string{{"--read-only"}, {"--tmpfs", "/run"}} {
		donor := alice.Docker(t, slices.Concat([]string{"create", "--network", "none", "-v", socketBind}, flags, []string{cliImage, "sh"})...)
		heir := startJob(t, gate, alice, "--volumes-from", donor)
		heir.wantActsAs(t, alice.Name)
		awaitEvent(t, gate.Stdout, "a call by the heir's own socket", func(e *audit.Event) bool { return slices.Contains(e.User.Extra[audit.ContainerKey], heir.id) })
	}
}

func TestWorkloadSocketCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	gate, name := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_WORKLOAD_DIR=off"}}), testbed.Name("refused")
	user := gate.AddUser(t, testbed.Name("ci"), "--role", "edit", "--host-wide")
	user.Refused(t, "DOCKGATE_WORKLOAD_DIR", "create", "--name", name, "-v", socketBind, testbed.Image)
	gate.Engine.NeverSaw(t, "POST", name)
}

func TestGrantedDaemonSocketIsTheRealOne(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	trusted := gate.AddUser(t, testbed.Name("trusted"))
	gate.Run(t, "grant", trusted.Name, "use", "hostpaths", gate.Engine.Socket)
	j := startJob(t, gate, trusted, "--name", "job", "-v", gate.Engine.Socket+":"+daemonSocket)
	if name := trusted.Docker(t, "exec", "job", "docker", "inspect", "-f", "{{.Name}}", j.id); name != "/ns-"+trusted.Name+"__job" {
		t.Errorf("the container sees itself as %q, want its stored name", name)
	}
}

func TestTeammateGainsNothingFromASocket(t *testing.T) {
	t.Parallel()
	gate, team := socketGateway(t), testbed.Name("team")
	alice, bob := gate.AddUser(t, testbed.Name("alice"), "-n", team), gate.AddUser(t, testbed.Name("bob"), "-n", team)
	j := startJob(t, gate, alice, "--name", "job", "-v", socketBind)
	heir := startJob(t, gate, alice, "--name", "heir", "--volumes-from", "job")
	heir.wantActsAs(t, alice.Name)

	marker := testbed.Name("marker")
	refusal := fmt.Sprintf("dockgate grant %s use sockets %s", bob.Name, alice.Name)
	for _, args := range [][]string{
		{"exec", "job", "sh", "-c", marker},
		{"exec", "heir", "sh", "-c", marker},
		{"cp", "/etc/hosts", "job:/" + marker},
		{"start", "job"},
		{"attach", "--no-stdin", "job"},
		{"commit", "job", marker},
		{"create", "--name", marker, "--volumes-from", "job", testbed.Image},
		{"create", "--name", marker, "--pid", "container:job", testbed.Image},
		{"create", "--name", marker, "-v", j.folder(t) + ":/x", testbed.Image},
		{"create", "--name", marker, "-v", j.folder(t) + "/docker.sock:/x", testbed.Image},
	} {
		want := refusal
		if args[0] == "cp" || args[0] == "attach" {
			want = "" // the CLI may not print the message
		}
		bob.Refused(t, want, args...)
	}
	bob.Refused(t, "needs hostpaths", "create", "--name", marker, "-v", filepath.Dir(j.folder(t))+":/x:ro", testbed.Image)
	gate.Engine.NeverSaw(t, "POST", marker)
	gate.Engine.NeverSaw(t, "POST", j.id+"/attach")
	bob.Docker(t, "logs", "job")
	alice.Docker(t, "exec", "job", "test", "-S", daemonSocket)

	// Nor does a lesser certificate of the same user gain the groups of a greater one.
	bundle := filepath.Join(testbed.Files(t, nil), "ops")
	gate.Run(t, "user", "add", alice.Name, "-n", team, "--group", "ops", "--out", bundle)
	startJob(t, gate, testbed.NewClient(t, alice.Host, bundle), "--name", "ops", "-v", socketBind)
	alice.Refused(t, `needs sockets "`+alice.Name, "exec", "ops", "sh")

	gate.Run(t, "grant", bob.Name, "use", "sockets", alice.Name)
	bob.Docker(t, "exec", "job", "test", "-S", daemonSocket)
}

func TestRecreatedContainerKeepsItsSocketsOwner(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	alice, admin := gate.AddUser(t, testbed.Name("alice")), gate.Admin(t)
	old := startJob(t, gate, alice, "--name", "job", "-v", socketBind)

	// As an updater does: inspect, remove, and create from the description.
	var description struct {
		Name       string
		Config     map[string]json.RawMessage
		HostConfig json.RawMessage
	}
	admin.Do(t, "GET", "/containers/"+old.id+"/json", "").Decode(t, &description)
	admin.Docker(t, "rm", "-f", old.id)
	description.Config["HostConfig"] = description.HostConfig
	body, err := json.Marshal(description.Config)
	testbed.Check(t, err)
	var created struct{ ID string }
	admin.Do(t, "POST", "/containers/create?name="+description.Name[1:], string(body)).Decode(t, &created)
	alice.Docker(t, "start", "job")
	job{created.ID, old.raw}.wantActsAs(t, alice.Name)
	alice.Docker(t, "rm", "-f", "job")

	project := testbed.Files(t, map[string]string{"compose.yaml": `
services:
  app: {image: "` + cliImage + `", command: [sleep, "1000"], network_mode: none, stop_grace_period: 0s, volumes: ["` + socketBind + `"]}
`})
	compose := func(args ...string) string {
		return alice.Command(append([]string{"compose", "-p", "app"}, args...)...).In(project).OK(t)
	}
	up := func(flags ...string) string {
		compose(append([]string{"up", "-d", "--pull", "never"}, flags...)...)
		return alice.Docker(t, "ps", "-q", "--no-trunc")
	}
	first := up()
	if again := up(); again != first {
		t.Error("Compose recreated a container that had not changed")
	}
	job{up("--force-recreate"), old.raw}.wantActsAs(t, alice.Name)
	compose("down")
}

func TestTestcontainersRunsAndIsReaped(t *testing.T) {
	t.Parallel()
	programs := testbed.CachePath(t, "testcontainers")
	gate, registry := socketGateway(t), testbed.NewRegistry(t, nil)
	raw, reaper := gate.Engine.Raw(t), testbed.Name("ryuk")
	testbed.Command("sh", "-euc", importReaper, reaper).In(programs).WithEnv(raw.Env()...).OK(t)
	registry.Seed(t, gate.Engine, reaper, "testcontainers/ryuk:0.14.0")
	registry.Seed(t, gate.Engine, testbed.Image, "web:1")

	ci := gate.AddUser(t, testbed.Name("ci"), "--role", "ci-runner")

	// The prefix sends every pull to the test's registry.
	testbed.Command(filepath.Join(programs, "suite"), "-test.v").WithEnv(ci.Env()...).
		WithEnv("IMAGE=web:1", "TESTCONTAINERS_HUB_IMAGE_NAME_PREFIX="+registry.Host).OK(t)
	testbed.Eventually(t, "the reaper removes everything, and then itself", func() bool {
		return ci.Docker(t, "ps", "-aq")+ci.Docker(t, "volume", "ls", "-q")+ci.Docker(t, "network", "ls", "-q", "--filter", "label=org.testcontainers") == ""
	})
	awaitEvent(t, gate.Stdout, "a removal by the reaper's container", func(e *audit.Event) bool {
		return e.Verb == "delete" && e.User.Username == ci.Name && e.User.Extra[audit.ContainerKey] != nil
	})
}

package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// upgrade is a host on which a released dockgate has been at work.
type upgrade struct {
	gate         *testbed.Gateway
	registry     *testbed.Registry
	raw          *testbed.Client
	alice, bob   *testbed.Client // each has a namespace, and the same Compose project
	operator     *testbed.Client // host-wide
	socket, port string
}

// upgradeSteps each store something with the release, and return the check to make after the upgrade.
// The push comes last, as it is under way when the release is killed.
var upgradeSteps = []struct {
	name  string
	store func(*testing.T, *upgrade) (check func(*testing.T))
}{
	{"certificates", storeCertificates},
	{"policy", storePolicy},
	{"images", storeImages},
	{"volumes", storeVolumes},
	{"compose", storeProjects},
	{"sockets", storeSockets},
	{"push", storeUnfinishedPush},
}

func TestWhatAReleaseStoredIsWholeAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	for _, commit := range testbed.Releases(t) {
		for _, containerd := range []bool{false, true} {
			t.Run(fmt.Sprintf("%.7s,containerd=%t", commit, containerd), func(t *testing.T) {
				t.Parallel()
				u := installRelease(t, commit, containerd)
				var checks []func(*testing.T)
				for _, step := range upgradeSteps {
					checks = append(checks, step.store(t, u))
				}
				u.gate.Process.Kill()
				u.gate.Binary = testbed.Binary(t)
				u.gate.Start(t)
				for i, check := range checks {
					t.Run(upgradeSteps[i].name, check)
				}
				t.Run("clean", u.checkClean)
			})
		}
	}
}

func installRelease(t *testing.T, commit string, containerd bool) *upgrade {
	t.Helper()
	release := testbed.Release(t, commit)
	engine := testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: containerd})
	u := &upgrade{registry: testbed.NewRegistry(t, nil), raw: engine.Raw(t), socket: socketDir(t) + "/local.sock", port: testbed.Port()}
	u.gate = newSocketGateway(t, testbed.GatewayOptions{Engine: engine, Binary: release, Env: []string{"DOCKGATE_SOCKET=" + u.socket}})
	u.alice = u.gate.AddUser(t, "alice")
	u.bob = u.gate.AddUser(t, "bob")
	u.operator = u.gate.AddUser(t, "operator", "--role", "edit", "--host-wide")
	return u
}

func storeCertificates(t *testing.T, u *upgrade) func(*testing.T) {
	revoked := u.gate.AddUser(t, "revoked")
	leaving := u.gate.AddUser(t, "leaving")
	beforeRenewal := u.gate.AddUser(t, "renewed", "--namespace", "team")
	u.gate.Run(t, "user", "revoke", "revoked")
	u.gate.Run(t, "user", "renew", "renewed")
	u.gate.Run(t, "user", "add", "unix:root", "--namespace", "team")
	admitted := func(t *testing.T, c *testbed.Client) bool {
		reply, err := c.HTTP.Get(c.URL("/containers/json"))
		if err != nil {
			return false
		}
		testbed.Check(t, reply.Body.Close())
		return reply.StatusCode == http.StatusOK
	}
	return func(t *testing.T) {
		local := testbed.NewClient(t, "unix://"+u.socket, "")
		for _, member := range []*testbed.Client{beforeRenewal, u.gate.User(t, "renewed"), local} {
			wantLines(t, "a member's namespace", member.Docker(t, "info", "-f", "{{.Name}}"), "team")
		}
		if !admitted(t, u.gate.Admin(t)) || !admitted(t, leaving) || admitted(t, revoked) {
			t.Error("the administrator and a user should be let in, and a revoked user should not")
		}
		users := u.gate.Run(t, "user", "list")
		for _, name := range []string{"admin", "alice", "bob", "operator", "leaving", "renewed"} {
			if !strings.Contains(users, "\n"+name+" ") {
				t.Errorf("%s is not listed:\n%s", name, users)
			}
		}

		// The old CA still signs, and its records still serve to revoke.
		u.gate.AddUser(t, "newcomer").Docker(t, "ps")
		u.gate.Run(t, "user", "revoke", "leaving")
		testbed.Eventually(t, "the revocation of an old certificate", func() bool { return !admitted(t, leaving) })
		if admitted(t, revoked) {
			t.Error("a new revocation undid the old one")
		}
	}
}

const releasedPolicy = `
kind: Namespace
metadata: {name: small}
spec:
  quota: {volumes: 1}
  defaults: {memory: 64Mi}
---
kind: ValidatingAdmissionPolicy
metadata: {name: no-scratch}
spec:
  matchConstraints:
    resourceRules: [{operations: [CREATE], resources: [volumes]}]
  validations: [{expression: "object.Name != 'scratch'", message: choose another name}]
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-scratch}
spec: {policyName: no-scratch, validationActions: [Deny]}
`

func storePolicy(t *testing.T, u *upgrade) func(*testing.T) {
	u.gate.WritePolicy(t, "own.yaml", releasedPolicy)
	carol := u.gate.AddUser(t, "carol", "--namespace", "small")
	viewer := u.gate.AddUser(t, "viewer", "--role", "view", "--host-wide")
	u.gate.Run(t, "grant", "carol", "use", "privileges", "host-uts")
	carol.Docker(t, "volume", "create", "only")
	return func(t *testing.T) {
		u.alice.Refused(t, "choose another name", "volume", "create", "scratch")
		carol.Refused(t, "quota", "volume", "create", "second")
		viewer.Refused(t, "cannot create", "volume", "create", "viewers")
		u.alice.Refused(t, "host-uts", "create", "--uts", "host", testbed.Image)
		id := carol.Docker(t, "create", "--uts", "host", testbed.Image)
		wantLines(t, "the default memory limit", carol.Docker(t, "inspect", "-f", "{{.HostConfig.Memory}}", id), "67108864")

		// A new grant joins the old one in the same file.
		u.gate.Run(t, "grant", "carol", "use", "privileges", "host-ipc")
		carol.Docker(t, "create", "--uts", "host", "--ipc", "host", testbed.Image)
	}
}

func storeImages(t *testing.T, u *upgrade) func(*testing.T) {
	loadImage(t, u.raw, "pulled", "seed:1")
	pulled := u.registry.Seed(t, u.gate.Engine, "seed:1", "pulled:1")
	u.raw.Docker(t, "rmi", "seed:1")
	dana := u.gate.AddUser(t, "dana")
	dana.Docker(t, "pull", pulled)
	dangling := loadImage(t, dana, "dangling")
	withBuildKit.build(t, dana, "FROM busybox\nRUN echo built >/mark\nCMD cat /mark", "--tag", "built:1").OK(t)
	list := func(t *testing.T) string {
		return listImages(t, dana, "--all", "--digests", "--format", "{{.Repository}}:{{.Tag}},{{.Digest}},{{.ID}}")
	}
	before := list(t)
	return func(t *testing.T) {
		wantLines(t, "the images", list(t), strings.Fields(before)...)
		for image, mark := range map[string]string{pulled: "pulled", dangling: "dangling", "built:1": "built"} {
			wantLines(t, image, markOf(t, dana, image), mark)
			u.bob.Refused(t, "No such image", "image", "inspect", image)
		}
		withBuildKit.build(t, dana, "FROM built:1\nRUN grep built /mark", "--tag", "built:2").OK(t)
		dana.Docker(t, "image", "prune", "--force")
		u.raw.Refused(t, "No such image", "image", "inspect", dangling)
	}
}

func storeVolumes(t *testing.T, u *upgrade) func(*testing.T) {
	granted := testbed.Files(t, map[string]string{"site/note": "bound\n"})
	erin := u.gate.AddUser(t, "erin")
	u.gate.Run(t, "grant", "erin", "use", "hostpaths", granted)
	erin.Docker(t, "run", "--name", "stopped", "-v", "named:/named", "-v", "/anonymous", "-v", granted+"/site:/site", testbed.Image,
		"sh", "-c", "echo started | tee -a /named/log >>/anonymous/log; cat /named/log /anonymous/log /site/note")
	volumes := erin.Docker(t, "volume", "ls", "-q")
	return func(t *testing.T) {
		wantLines(t, "the volumes", erin.Docker(t, "volume", "ls", "-q"), strings.Fields(volumes)...)
		want := []string{"started", "started", "started", "started", "bound"}
		wantLines(t, "a second start", erin.Docker(t, "start", "--attach", "stopped"), want...)
		wantLines(t, "the same mounts in a new container", erin.Docker(t, "run", "--rm", "--volumes-from", "stopped", testbed.Image,
			"cat", "/named/log", "/anonymous/log", "/site/note"), want...)
		erin.Docker(t, "rename", "stopped", "renamed")
		erin.Docker(t, "rm", "--volumes", "renamed")
		wantLines(t, "the volumes after rm", erin.Docker(t, "volume", "ls", "-q"), "named")
	}
}

const releasedProject = `
name: shop
services:
  db:
    image: busybox:latest
    command: [httpd, -f, -h, /data]
    environment: [RELEASE]
    volumes: [data:/data, /anonymous]
    ports: ["${PORTS}"]
    stop_grace_period: 0s
  web:
    image: busybox:latest
    command: [sleep, "600"]
    stop_grace_period: 0s
volumes: {data: {}}
`

// project is one user's copy of releasedProject.
type project struct {
	user       *testbed.Client
	dir, ports string
}

func (p project) compose(t *testing.T, release string, args ...string) string {
	t.Helper()
	return p.user.Command(append([]string{"compose"}, args...)...).WithEnv("PORTS="+p.ports, "RELEASE="+release).In(p.dir).OK(t)
}

func (p project) wantData(t *testing.T, when string) {
	t.Helper()
	page := p.compose(t, "1", "exec", "-T", "web", "sh", "-c", "until wget -qO- db; do sleep 0.1; done")
	wantLines(t, "the named volume "+when, page, p.user.Name)
	wantLines(t, "the anonymous volume "+when, p.compose(t, "1", "exec", "-T", "db", "cat", "/anonymous/note"), p.user.Name)
}

func storeProjects(t *testing.T, u *upgrade) func(*testing.T) {
	dir := testbed.Files(t, map[string]string{"compose.yaml": releasedProject})
	alices := project{u.alice, dir, u.port + ":80"}
	bobs := project{u.bob, dir, "80"}
	for _, p := range []project{alices, bobs} {
		p.compose(t, "1", "up", "--detach", "--pull", "never")
		p.compose(t, "1", "exec", "-T", "db", "sh", "-c", "echo "+p.user.Name+" | tee /data/index.html >/anonymous/note")
	}
	ids := strings.Fields(alices.compose(t, "1", "ps", "-q"))
	return func(t *testing.T) {
		wantLines(t, "the projects", u.alice.Docker(t, "compose", "ls", "-q"), "shop")
		wantLines(t, "the project's containers", alices.compose(t, "1", "ps", "-q"), ids...)
		alices.wantData(t, "after the upgrade")
		wantLines(t, "the published port", getPage(t, "http://"+u.gate.Engine.IP+":"+u.port), "alice")

		alices.compose(t, "1", "up", "--detach", "--pull", "never")
		wantLines(t, "the containers after an up with no change", u.alice.Docker(t, "ps", "-aq", "--no-trunc"), ids...)

		// This replaces db, so the project then has a container from each version.
		alices.compose(t, "2", "up", "--detach", "--pull", "never")
		wantLines(t, "the new setting", alices.compose(t, "2", "exec", "-T", "db", "sh", "-c", "echo $RELEASE"), "2")
		wantLines(t, "the containers after a change", alices.compose(t, "2", "ps", "--format", "{{.Name}}"), "shop-db-1", "shop-web-1")
		alices.wantData(t, "after a change")

		alices.compose(t, "2", "down", "--volumes")
		for _, list := range []string{"ps -a", "volume ls --filter name=shop", "network ls --filter name=shop"} {
			wantLines(t, list+" after down", u.alice.Docker(t, append(strings.Fields(list), "-q")...))
		}
		bobs.wantData(t, "of another namespace's project")
	}
}

func getPage(t *testing.T, url string) string {
	t.Helper()
	reply, err := (&http.Client{Timeout: testbed.Patience}).Get(url)
	testbed.Check(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	testbed.Check(t, err)
	return string(page)
}

func storeSockets(t *testing.T, u *upgrade) func(*testing.T) {
	frank := u.gate.AddUser(t, "frank")
	teammate := u.gate.AddUser(t, "grace", "--namespace", "frank")
	running := startJob(t, u.gate, frank, "--name", "running", "-v", socketBind)
	stopped := startJob(t, u.gate, frank, "--name", "stopped", "-v", socketBind)
	frank.Docker(t, "stop", "stopped")
	return func(t *testing.T) {
		frank.Docker(t, "start", "stopped")
		for _, j := range []job{running, stopped} {
			wantLines(t, "what the job sees", j.docker("ps", "--format", "{{.Names}}").OK(t), "running", "stopped")
			j.wantActsAs(t, "frank")
		}
		frank.Docker(t, "exec", "running", "docker", "ps")
		teammate.Refused(t, "sockets", "exec", "running", "docker", "ps")
	}
}

func storeUnfinishedPush(t *testing.T, u *upgrade) func(*testing.T) {
	var atRegistry trap
	host := inFrontOf(t, u.registry, atRegistry.check)
	taken := host + "/taken:1" // the host has an image of this name
	free := host + "/free:1"
	u.gate.Run(t, "grant", "alice", "use", "repositories", host)
	hosts := loadImage(t, u.raw, "hosts", taken)
	alices := loadImage(t, u.alice, "alices", taken, free)
	for _, tag := range []string{taken, free} {
		atRegistry.catch(t, "PUT", "/manifests/", u.alice.Command("push", tag))
		wantLines(t, "the host's tag during the push", imageID(t, u.raw, tag), alices)
	}
	return func(t *testing.T) {
		wantLines(t, "the host's tag", imageID(t, u.operator, taken), hosts)
		wantLines(t, "the names of the host's image", namesWithoutDigests(t, u.raw, hosts), taken)
		u.raw.Refused(t, "No such image", "image", "inspect", free)
		wantLines(t, "the names of the namespace's image", namesWithoutDigests(t, u.alice, alices), taken, free)
		u.alice.Docker(t, "push", taken)
		wantLines(t, "the host's tag after a new push", imageID(t, u.raw, taken), hosts)
	}
}

func namesWithoutDigests(t *testing.T, c *testbed.Client, image string) string {
	t.Helper()
	return c.Docker(t, "image", "inspect", "-f", `{{join .RepoTags " "}}`, image)
}

// checkClean shows that everything which the release stored on the daemon still has an owner, or has been removed.
func (u *upgrade) checkClean(t *testing.T) {
	namespaces, err := os.ReadDir(filepath.Join(u.gate.Dir, "policy", "namespaces"))
	testbed.Check(t, err)
	u.gate.Run(t, "namespace", "clean", "small", "--yes")
	for _, file := range namespaces {
		u.gate.Run(t, "namespace", "clean", strings.TrimSuffix(file.Name(), ".yaml"), "--yes")
	}
	u.gate.Stop(t) // its helpers end with it
	awaitNoHelper(t, u.raw)
	wantLines(t, "containers", u.raw.Docker(t, "ps", "-a", "--format", "{{.Names}}"))
	wantLines(t, "networks", u.raw.Docker(t, "network", "ls", "--format", "{{.Name}}"), "bridge", "host", "none")
	wantAbsent(t, "volumes", u.raw.Docker(t, "volume", "ls", "--format", "{{.Name}} {{.Labels}}"), "ns-", "dockgate.namespace")
	wantAbsent(t, "images", strings.ReplaceAll(tagsOf(t, u.raw), helperImages, ""), "dockgate.invalid")
}

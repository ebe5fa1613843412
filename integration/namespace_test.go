package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"dockgate/integration/testbed"
)

// tenant is a user with a namespace of their own, who may run the test image.
type tenant struct {
	*testbed.Client
	prefix string // of the stored names
}

func newTenant(t testing.TB, gate *testbed.Gateway, name string) tenant {
	t.Helper()
	name = testbed.Name(name)
	client := gate.AddUser(t, name)
	gate.Run(t, "grant", name, "use", "hostimages", testbed.Image)
	return tenant{client, "ns-" + name + "__"}
}

// wantLines compares output with want, in any order.
func wantLines(t testing.TB, what, output string, want ...string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(strings.Fields(output))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// namesInStats asks again if the CLI got no sample. It waits two seconds for one, of which the daemon
// needs up to two. It then reports a time-out, or shows "--".
func namesInStats(t *testing.T, c *testbed.Client, containers ...string) string {
	t.Helper()
	var result testbed.Result
	testbed.Eventually(t, "a sample", func() bool {
		result = c.Try(t, append([]string{"stats", "--no-stream", "--format", "{{.Name}}"}, containers...)...)
		return !strings.Contains(result.Stderr, "timeout waiting for stats") && !strings.Contains(result.Stdout, "--")
	})
	if result.Code != 0 {
		t.Fatal(result)
	}
	return result.Stdout
}

const shopProject = `
services:
  db:
    image: busybox:latest
    command: [sh, -c, "[ -f /anonymous/made ] || echo $$RELEASE >/anonymous/made; echo $$OWNER >/data/index.html; exec httpd -f -h /data"]
    environment: [OWNER, RELEASE]
    volumes: [data:/data, /anonymous]
    stop_grace_period: 0s
  web:
    image: busybox:latest
    command: [sleep, "600"]
    stop_grace_period: 0s
volumes: {data: {}}
`

func TestCoreTwoUsersRunTheSameProject(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	dir := testbed.Files(t, map[string]string{"compose.yaml": shopProject})
	compose := func(user tenant, release string, args ...string) string {
		return user.Command(append([]string{"compose", "-p", "shop"}, args...)...).In(dir).WithEnv("OWNER="+user.Name, "RELEASE="+release).OK(t)
	}
	served := func(user tenant, host string) {
		t.Helper()
		testbed.Eventually(t, user.Name+"'s own page at "+host, func() bool {
			return strings.TrimSpace(user.Try(t, "exec", "shop-web-1", "wget", "-qO-", "http://"+host).Stdout) == user.Name
		})
	}
	for _, user := range []tenant{alice, bob} {
		compose(user, "1", "up", "-d")
	}
	for _, user := range []tenant{alice, bob} {
		served(user, "db")
		wantLines(t, "containers", user.Docker(t, "ps", "--format", "{{.Names}}"), "shop-db-1", "shop-web-1")
	}

	compose(alice, "2", "up", "-d") // recreates db
	served(alice, "shop-db-1")
	wantLines(t, "the anonymous volume after a recreate", alice.Docker(t, "exec", "shop-db-1", "sh", "-c", "echo $RELEASE; cat /anonymous/made"), "2", "1")

	stored := gate.Admin(t).Docker(t, "ps", "--format", "{{.Names}}", "--filter", "name="+alice.prefix)
	wantLines(t, "what a host-wide user sees", stored, alice.prefix+"shop-db-1", alice.prefix+"shop-web-1")

	compose(alice, "2", "down", "-v")
	wantLines(t, "alice's leftovers", alice.Docker(t, "ps", "-aq")+alice.Docker(t, "volume", "ls", "-q", "--filter", "name=shop"))
	served(bob, "db")
	compose(bob, "1", "down", "-v")
}

func TestCoreDockersHabitsSurviveInANamespace(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	id := alice.Docker(t, "run", "-d", "--name", "db", "-v", "made:/made", "-e", "NOTE="+alice.prefix+"kept", testbed.Image, "httpd", "-f", "-h", "/etc")
	t.Cleanup(func() { alice.Try(t, "rm", "-f", id) })
	wantLines(t, "volume on run", alice.Docker(t, "volume", "ls", "-q"), "made")
	for _, ref := range []string{"db", id, id[:12], id[:1]} {
		wantLines(t, "inspect "+ref, alice.Docker(t, "container", "inspect", "-f", "{{.Name}} {{.HostConfig.NetworkMode}} {{index .Config.Env 0}}", ref), "/db", "bridge", "NOTE="+alice.prefix+"kept")
	}
	legacy := alice.Command("inspect", "-f", "{{.NetworkSettings.IPAddress}} {{.NetworkSettings.Networks.bridge.IPAddress}}", "db")
	addresses := strings.Fields(legacy.WithEnv("DOCKER_API_VERSION=1.41").OK(t)) // API 1.52 drops the first
	if len(addresses) != 2 || addresses[0] != addresses[1] {
		t.Errorf("the legacy address and the bridge's are %q", addresses)
	}
	alice.Docker(t, "run", "--rm", "-v", "/scratch", "--link", "db:other", testbed.Image, "sh", "-c", "wget -qO- db/hostname && wget -qO- other/hostname")
	testbed.Eventually(t, "--rm to remove the anonymous volume", func() bool { return alice.Docker(t, "volume", "ls", "-q") == "made" })

	alice.Docker(t, "rename", "db", "store")
	alice.Docker(t, "run", "--rm", testbed.Image, "sh", "-c", "wget -qO- store/hostname")
	wantLines(t, "the names in stats", namesInStats(t, alice.Client), "store")
	alice.Refused(t, `The container name "/store" is already in use`, "create", "--name", "store", testbed.Image)
	alice.Refused(t, "Invalid container name (-x)", "create", "--name", "-x", testbed.Image)
	alice.Refused(t, "bridge is a pre-defined network", "network", "rm", "bridge")
	if result := alice.Try(t, "inspect", "absent"); !strings.Contains(strings.ToLower(result.Stderr), "no such object: absent") {
		t.Errorf("inspect of a missing thing: %v", result)
	}
	wantLines(t, "info", alice.Docker(t, "info", "-f", "{{.Containers}} {{.ContainersRunning}} [{{.DockerRootDir}}]"), "1", "1", "[]")

	alice.Docker(t, "create", "-v", "/left", testbed.Image)
	alice.Docker(t, "network", "create", "spare")
	alice.Docker(t, "system", "prune", "-f", "--volumes")
	wantLines(t, "after a prune", alice.Docker(t, "ps", "-a", "--format", "{{.Names}}")+" "+alice.Docker(t, "volume", "ls", "-q"), "store", "made")
	wantLines(t, "networks after a prune", alice.Docker(t, "network", "ls", "--format", "{{.Name}}"), "bridge", "host", "none")
	if usage := alice.Docker(t, "system", "df", "-v"); !strings.Contains(usage, "store") || strings.Contains(usage, "ns-") {
		t.Errorf("system df shows:\n%s", usage)
	}
	var reports sync.WaitGroup // Engine 20.10 makes one at a time
	for range 3 {
		reports.Go(func() { wantReply(t, ask(alice.Client, "GET", "/system/df", ""), http.StatusOK, "made") })
	}
	reports.Wait()
}

func TestNamespacesCannotReachEachOthersContainers(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	id := alice.Docker(t, "run", "-d", "--name", "web", testbed.Image, "httpd", "-f", "-h", "/etc")
	t.Cleanup(func() { alice.Try(t, "rm", "-f", id) })
	page := "http://" + alice.Docker(t, "inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", "web") + "/hostname"
	alice.Docker(t, "run", "--rm", testbed.Image, "timeout", "20", "wget", "-qO-", page)
	if result := bob.Try(t, "run", "--rm", testbed.Image, "sh", "-c", "timeout 1 wget -qO- "+page+" || echo unreachable"); strings.TrimSpace(result.Stdout) != "unreachable" {
		t.Errorf("bob fetched alice's page: %v", result)
	}
}

func TestEventsAreTheNamespacesOwn(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	const format = "{{.Type}} {{.Action}} {{.Actor.Attributes.name}} {{.Actor.ID}}"
	all := alice.Command("events", "--format", format).Start(t)
	filtered := alice.Command("events", "--format", format, "--filter", "container=web").Start(t)
	for _, stream := range []*testbed.Process{all, filtered} {
		stream.Until(t, "the stream to open", func() bool {
			alice.Docker(t, "volume", "rm", alice.Docker(t, "volume", "create", "web-ready"))
			return stream.Stdout() != ""
		})
	}
	bob.Docker(t, "run", "--rm", "--name", "bobs", "-v", "bobs:/v", "--network", "none", testbed.Image, "true")
	alice.Docker(t, "run", "--name", "web", "-v", "data:/data", "-v", "/anonymous", testbed.Image, "true")
	anonymous := alice.Docker(t, "inspect", "-f", `{{range .Mounts}}{{if ne .Name "data"}}{{.Name}}{{end}}{{end}}`, "web")
	all.WaitFor(t, anonymous) // the gateway can ask whose it is only while it exists
	alice.Docker(t, "rm", "-v", "web")
	all.WaitFor(t, "container destroy web")
	all.WaitFor(t, "volume destroy <no value> "+anonymous)
	filtered.WaitFor(t, "container destroy web")

	for _, want := range []string{"volume create <no value> data", "network connect bridge", "container start web"} {
		if !strings.Contains(all.Stdout(), want) {
			t.Errorf("no %q in:\n%s", want, all.Stdout())
		}
	}
	if seen := all.Stdout(); strings.Contains(seen, "bobs") || strings.Contains(seen, "ns-") || strings.Contains(seen, "connect none") {
		t.Errorf("alice saw:\n%s", seen)
	}
	if strings.Contains(filtered.Stdout(), "network") {
		t.Errorf("the filter let through:\n%s", filtered.Stdout())
	}
	if replay := bob.Docker(t, "events", "--since", "10m", "--until", "0s", "--format", format); strings.Contains(replay, "web") {
		t.Errorf("bob's replay holds:\n%s", replay)
	}
}

func TestHostObjectsAreSharedOnlyOnPurpose(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw, edge, shared := gate.Engine.Raw(t), testbed.Name("edge"), testbed.Name("shared")
	raw.Docker(t, "network", "create", edge)
	raw.Docker(t, "run", "--rm", "--network", "none", "-v", shared+":/v", testbed.Image, "sh", "-c", "echo hosts >/v/file")
	proxy := raw.Sleeper(t, "--network", edge)
	alice := newTenant(t, gate, "alice")

	alice.Refused(t, "not found", "network", "inspect", edge)
	alice.Refused(t, "no such volume", "volume", "inspect", shared)
	gate.Run(t, "grant", alice.Name, "use", "hostnetworks", edge)
	gate.Run(t, "grant", alice.Name, "use", "hostvolumes", shared)

	app := alice.Sleeper(t, "--network", edge, "-v", shared+":/v")
	wantLines(t, "the shared volume", alice.Docker(t, "exec", app, "cat", "/v/file"), "hosts")
	raw.Docker(t, "exec", proxy, "ping", "-c1", alice.prefix+app)
	wantLines(t, "who alice sees on the network", alice.Docker(t, "network", "inspect", "-f", "{{range .Containers}}{{.Name}} {{end}}", edge), app)
	wantLines(t, "networks", alice.Docker(t, "network", "ls", "--format", "{{.Name}}"), "bridge", "host", "none", edge)
	wantLines(t, "volumes", alice.Docker(t, "volume", "ls", "-q"), shared)
	share := testbed.Name("share")
	raw.Docker(t, "volume", "create", "-o", "type=cifs", "-o", "device=//files.test/all", "-o", "o=password=hunter2", share)
	gate.Run(t, "grant", alice.Name, "use", "hostvolumes", share)
	if seen := alice.Docker(t, "volume", "inspect", share) + alice.Do(t, "GET", "/volumes", "").Body; strings.Contains(seen, "hunter2") {
		t.Errorf("alice sees the options of the host's volume:\n%s", seen)
	}
	alice.Refused(t, "already exists", "network", "create", edge)
	alice.Refused(t, "belongs to the host", "network", "rm", edge)
	alice.Refused(t, "belongs to the host", "volume", "rm", shared)
	gate.Engine.NeverSaw(t, "DELETE", edge)
	gate.Engine.NeverSaw(t, "DELETE", shared)
}

func TestTeamsShareANamespaceAndRolesStayInIt(t *testing.T) {
	t.Parallel()
	pki := testbed.NewPKI(t)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{
		Env: []string{"DOCKGATE_TLS_CLIENT_CA=" + pki.Client(t, "any") + "/ca.pem"},
		Policy: map[string]string{"teams.yaml": fmt.Sprintf(`
kind: Namespace
metadata: {name: %[1]s}
spec: {defaultFor: [{kind: Group, name: red}]}
---
kind: Namespace
metadata: {name: %[2]s}
spec: {defaultFor: [{kind: Group, name: blue}]}
---
kind: RoleBinding
metadata: {name: everyone, namespace: %[1]s}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: Group, name: system:authenticated}]
`, testbed.Name("red"), testbed.Name("blue"))},
	})
	member := func(user string, groups ...string) *testbed.Client {
		dir := pki.Client(t, user, groups...)
		testbed.Command("cp", gate.Dir+"/pki/ca.pem", dir+"/ca.pem").OK(t)
		return testbed.NewClient(t, "tcp://"+gate.Addr, dir)
	}
	member("ann", "red").Docker(t, "volume", "create", "ours")
	wantLines(t, "a teammate's volumes", member("ben", "red").Docker(t, "volume", "ls", "-q"), "ours")
	member("cat", "blue").Refused(t, `cannot list resource "volumes" in the namespace "blue`, "volume", "ls")
	member("dan").Refused(t, `cannot list resource "volumes"`, "volume", "ls")
	member("eve", "red", "blue").Refused(t, "ambiguous", "volume", "ls")
}

func TestSwarmAndPluginsAreHostWide(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	name := testbed.Name("alice")
	alice := gate.AddUser(t, name, "--role", "cluster-admin")
	alice.Docker(t, "volume", "ls")
	alice.Refused(t, "concerns the whole host", "swarm", "init", "--advertise-addr", name)
	alice.Refused(t, "concerns the whole host", "plugin", "ls")
	gate.Run(t, "grant", name, "use", "hostimages", testbed.Image)
	alice.Refused(t, "privileged", "run", "--name", name+"-root", "--privileged", testbed.Image)
	gate.Engine.NeverSaw(t, "POST", "swarm", name)
	gate.Engine.NeverSaw(t, "POST", name+"-root")
}

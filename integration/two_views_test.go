package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"dockgate/integration/testbed"
)

// whatWasSent is the part of inspect that repeats a create.
const whatWasSent = `{{.Config.Image}} {{json .Config.Env}} {{json .Config.Labels}} {{range .HostConfig.Binds}}{{.}} {{end}}` +
	` {{json (index .HostConfig "Mounts")}} {{json .HostConfig.VolumesFrom}} {{json .HostConfig.Links}}` +
	` {{json .HostConfig.PortBindings}} {{.HostConfig.PublishAllPorts}} {{json .HostConfig.ContainerIDFile}}`

func mountPointsOf(t *testing.T, c *testbed.Client, name string) (points []string) {
	t.Helper()
	var mounts []struct {
		Type, Source, Destination, Mode string
		RW                              bool
	}
	testbed.Check(t, json.Unmarshal([]byte(c.Docker(t, "inspect", "-f", "{{json .Mounts}}", name)), &mounts))
	for _, m := range mounts {
		if m.Type == "volume" {
			m.Source = ""
		}
		points = append(points, fmt.Sprint(m))
	}
	slices.Sort(points)
	return points
}

func TestInspectGivesBackWhatWasSent(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	raw := gate.Engine.Raw(t)
	granted := testbed.Files(t, map[string]string{"below/file": "x", "other/file": "y"})
	for _, scope := range [][]string{nil, {"--host-wide", "--role", "edit"}} {
		user := gate.AddUser(t, testbed.Name("alice"), scope...)
		gate.Run(t, "grant", user.Name, "use", "hostpaths", granted)
		gate.Run(t, "grant", user.Name, "use", "hostimages")
		gate.Reload(t)
		db, web := testbed.Name("db"), testbed.Name("web")
		create := func(c *testbed.Client) ([]string, []string) {
			c.Docker(t, "run", "-d", "--name", db, "-v", "/donated", testbed.Image, "sleep", "600")
			c.Docker(t, "create", "--name", web, "--link", db+":database", "--volumes-from", db+":ro", "-p", "18080:80", "-p", "81",
				"-v", granted+"/below:/below:ro", "--mount", "type=bind,src="+granted+"/other,dst=/other", "-v", "/anonymous",
				"-v", "/var/run/docker.sock:/var/run/docker.sock",
				"-l", "com.docker.compose.project=shop", "docker.io/library/"+testbed.Image)
			defer c.Docker(t, "rm", "-fv", web, db)
			words := strings.Fields(c.Docker(t, "inspect", "-f", whatWasSent, web))
			return slices.Sorted(slices.Values(words)), mountPointsOf(t, c, web) // the CLI sends binds in any order
		}
		wantSent, wantPoints := create(raw)
		gotSent, gotPoints := create(user)
		if diff := cmp.Diff(wantSent, gotSent) + cmp.Diff(wantPoints, gotPoints); diff != "" {
			t.Errorf("%v (-daemon +gateway):\n%s", scope, diff)
		}
	}
}

func TestARecordOfWhatWasSentCannotBeForged(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	forged := `dockgate:{"namespace":"` + alice.Name + `","image":"innocent"}`
	body := fmt.Sprintf(`{"Image":%q,"HostConfig":{"NetworkMode":"none","ContainerIDFile":%q}}`, testbed.Image, forged)
	alice.Do(t, "POST", "/containers/create?name=web", body)
	wantLines(t, "inspect", alice.Docker(t, "inspect", "-f", "{{.Config.Image}} {{.HostConfig.ContainerIDFile}}", "web"), testbed.Image, forged)
}

func TestCoreALinkOnTheBridgeSetsItsVariables(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	alice.Docker(t, "run", "-d", "--name", "db", "--expose", "80", "-e", "USER=shop", testbed.Image, "httpd", "-f", "-h", "/etc")
	defer alice.Docker(t, "rm", "-f", "db")
	script := `wget -qO/dev/null http://$MY_DB_PORT_80_TCP_ADDR:$MY_DB_PORT_80_TCP_PORT/hostname && echo $MY_DB_NAME $MY_DB_ENV_USER $MY_DB_PORT`
	got := alice.Docker(t, "run", "--rm", "--name", "web", "--link", "db:my-db", "-e", "MY_DB_PORT=own", testbed.Image, "sh", "-c", script)
	wantLines(t, "the variables", got, "/web/my-db", "shop", "own")
}

func TestEachNamespaceHasAnIDAndAReadMakesNoBridge(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	id := func(c *testbed.Client) string { return c.Docker(t, "info", "-f", "{{.ID}}") }
	if first := id(alice.Client); first == "" || first != id(alice.Client) || first == id(bob.Client) || first == id(gate.Admin(t)) {
		t.Errorf("the ID %q is not stable and the namespace's own", first)
	}
	wantLines(t, "networks", alice.Docker(t, "network", "ls", "--format", "{{.Name}}"), "bridge", "host", "none")
	listed := alice.Docker(t, "network", "ls", "-q", "--filter", "driver=bridge")
	wantLines(t, "the bridge", alice.Docker(t, "network", "inspect", "-f", "{{.Name}}", "bridge", listed), "bridge", "bridge")
	gate.Engine.NeverSaw(t, "POST", alice.prefix+"bridge")
	alice.Docker(t, "run", "--rm", "--network", listed, testbed.Image, "true")
}

func TestTheHostsToolsLeaveANamespaceAlone(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	alice, raw := newTenant(t, gate, "alice"), engine.Raw(t)
	project := `services:
  web: {image: "` + testbed.Image + `", command: [sleep, "600"], stop_grace_period: 0s, pull_policy: never, volumes: ["data:/data"]}
volumes: {data: {}}
networks: {default: {internal: true}}
`
	file := filepath.Join(testbed.Files(t, map[string]string{"compose.yaml": project}), "compose.yaml")
	compose := func(c *testbed.Client, name string, args ...string) string {
		return c.Docker(t, append([]string{"compose", "-f", file, "-p", name}, args...)...)
	}
	compose(alice.Client, "shop", "up", "-d")
	compose(alice.Client, "shop", "exec", "web", "sh", "-c", "echo hers > /data/owner")

	compose(raw, "shop", "up", "-d")
	wantLines(t, "the host's volume", compose(raw, "shop", "exec", "web", "ls", "/data"))
	compose(raw, "shop", "down", "-v", "--remove-orphans")
	wantLines(t, "alice's project", alice.Docker(t, "compose", "ls", "-q"), "shop")

	alice.Docker(t, "run", "--name", "job", testbed.Image, "true")
	alice.Docker(t, "network", "create", "dropped")
	alice.Docker(t, "run", "--name", "orphan", "--network", "dropped", testbed.Image, "true")
	alice.Docker(t, "network", "rm", "dropped")
	compose(alice.Client, "shop", "stop")
	if pruned := raw.Docker(t, "network", "prune", "-f"); strings.Count(pruned, alice.prefix) != 2 {
		t.Fatalf("the host pruned:\n%s", pruned)
	}
	alice.Docker(t, "start", "-a", "job")
	alice.Docker(t, "start", "shop-web-1")
	alice.Refused(t, "not found", "start", "orphan")
	wantLines(t, "the network", alice.Docker(t, "network", "inspect", "-f", "{{.Internal}}", "shop_default"), "true")

	// Under its stored name, the project and its data can be taken over on the daemon's own socket.
	compose(raw, alice.prefix+"shop", "up", "-d")
	wantLines(t, "her data", compose(raw, alice.prefix+"shop", "exec", "web", "cat", "/data/owner"), "hers")
}

func TestARenameBreaksNoOpenConnection(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	alice.Docker(t, "run", "-d", "--name", "old", "--stop-timeout", "0", testbed.Image, "nc", "-ll", "-p", "80", "-e", "cat")
	defer alice.Docker(t, "rm", "-f", "old2")
	client := alice.Command("run", "-i", "--rm", testbed.Image, "nc", "old", "80").Start(t)
	fmt.Fprintln(client.Stdin, "before")
	client.WaitFor(t, "before")
	alice.Docker(t, "rename", "old", "new")
	alice.Docker(t, "rename", "new", "old2")
	fmt.Fprintln(client.Stdin, "after")
	client.WaitFor(t, "after")
	alice.Docker(t, "restart", "old2")
	alice.Docker(t, "exec", "old2", "sh", "-c", "ping -c1 old2 && ! timeout 1 ping -c1 old")
}

func TestAVolumeOfAnImageThatTookTheTagMeanwhileHasAnOwner(t *testing.T) {
	t.Parallel()
	engine := testbed.SharedEngine(t)
	overtake := make(chan func(), 1)
	gate := watchedGateway(t, engine, func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/containers/create") && len(overtake) > 0 {
			(<-overtake)()
		}
	})
	alice := newTenant(t, gate, "alice")
	alice.Docker(t, "tag", testbed.Image, "app")
	alice.Docker(t, "create", "--name", "base", "--network", "none", "app")
	alice.Docker(t, "commit", "-c", "VOLUME /late", "base", "other")
	overtake <- func() { alice.Try(t, "tag", "other", "app") }
	alice.Docker(t, "create", "--name", "web", "--network", "none", "app")
	mounted := alice.Docker(t, "inspect", "-f", "{{range .Mounts}}{{.Name}}{{end}}", "web")
	if listed := alice.Docker(t, "volume", "ls", "-q"); mounted == "" || listed != mounted {
		t.Errorf("the container has the volume %q, and the namespace %q", mounted, listed)
	}
}

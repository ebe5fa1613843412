package integration

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestDockerPyInANamespace(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	alice.Python(`
net, data = client.networks.create("back"), client.volumes.create("data")
db = client.containers.run("busybox", "httpd -f -h /etc", name="db", network="back", detach=True, volumes={"data": {"bind": "/data"}})
try:
    page = client.containers.run("busybox", "sh -c 'until wget -qO- db/hostname; do sleep 0.1; done'", network="back", remove=True)
    assert page.decode().strip() == db.short_id, page
    assert db.exec_run("sh -c 'exit 3'").exit_code == 3
    assert [c.name for c in client.containers.list(all=True)] == ["db"]
    assert [v.name for v in client.volumes.list()] == ["data"]
    assert [c.name for c in client.networks.get("back").containers] == ["db"]
    assert [c["Names"] for c in client.df()["Containers"]] == [["/db"]]
    client.networks.get("bridge").connect(db, aliases=["store"])
    db.reload()
    assert sorted(db.attrs["NetworkSettings"]["Networks"]) == ["back", "bridge"]
    try:
        client.containers.get("absent")
        assert False
    except docker.errors.NotFound:
        pass
finally:
    db.remove(force=True)
assert client.networks.prune()["NetworksDeleted"] == ["back"]
data.remove()
`).OK(t)
}

// CLI 29 parses addresses strictly, and fails a whole call for one that it cannot read.
func TestCLI29InANamespace(t *testing.T) {
	t.Parallel()
	user := newTenant(t, testbed.SharedGateway(t), "alice")
	alice := user.WithCLI(t, "29")
	name := alice.Sleeper(t, "-v", "data:/data", "-p", "80")
	for command, want := range map[string]string{
		"ps": name, "inspect " + name: `"bridge": {`, "network inspect bridge": name, "network ls": "bridge", "volume ls": "data",
		"system df -v": name, "info": "Running: 1", "port " + name: "80/tcp",
	} {
		if got := alice.Docker(t, strings.Fields(command)...); !strings.Contains(got, want) {
			t.Errorf("docker %s has no %q:\n%s", command, want, got)
		}
	}
	events := alice.Command("events", "--filter", "type=container").Start(t)
	events.Until(t, "an event", func() bool {
		alice.Docker(t, "exec", name, "true")
		return strings.Contains(events.Stdout(), "name="+name)
	})
}

func TestOnePersonSwitchesNamespacesWithContexts(t *testing.T) {
	t.Parallel()
	gate, name, team := testbed.SharedGateway(t), testbed.Name("alice"), testbed.Name("team")
	alice, second := gate.AddUser(t, name), filepath.Join(t.TempDir(), "bundle")
	gate.Run(t, "user", "add", name, "--namespace", team, "--out", second)
	output := testbed.Command("sh", "-ec", `
unset DOCKER_HOST DOCKER_TLS_VERIFY DOCKER_CERT_PATH
docker context import own "$1/context.tar" >&2
docker context import team "$2/context.tar" >&2
for context in own team; do docker context use $context >&2; docker volume create in-$context >&2; done
for context in own team; do docker context use $context >&2; echo $(docker info -f '{{.Name}}'):$(docker volume ls -q); done
`, "sh", alice.CertDir, second).WithEnv(alice.Env()...).OK(t)
	wantLines(t, "each context's namespace and volumes", output, name+":in-own", team+":in-team")
}

// recreate does what Watchtower does: it makes a new container from the old one's inspect reply.
func recreate(t *testing.T, updater *testbed.Client, name string) {
	t.Helper()
	var old struct {
		Config          map[string]any
		HostConfig      json.RawMessage
		NetworkSettings struct{ Networks json.RawMessage }
	}
	updater.Do(t, "GET", "/containers/"+name+"/json", "").Decode(t, &old)
	old.Config["HostConfig"], old.Config["NetworkingConfig"] = old.HostConfig, map[string]any{"EndpointsConfig": old.NetworkSettings.Networks}
	body, err := json.Marshal(old.Config)
	testbed.Check(t, err)
	updater.Docker(t, "rm", "-f", name)
	updater.Docker(t, "start", idOf(t, updater.Do(t, "POST", "/containers/create?name="+name, string(body))))
}

func TestARecreatedContainerStaysTheNamespaces(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice := newTenant(t, gate, "alice")
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", alice.Name, "--yes") })
	alice.Docker(t, "run", "-d", "--name", "web", "-v", "data:/data", "-v", "/anonymous", testbed.Image, "sh", "-c", "echo started >>/data/log; exec httpd -f -h /data")
	for i, updater := range []tenant{{gate.Engine.Raw(t), alice.prefix}, {gate.Admin(t), alice.prefix}, {alice.Client, ""}} {
		recreate(t, updater.Client, updater.prefix+"web")
		wantLines(t, "containers", alice.Docker(t, "ps", "-a", "--format", "{{.Names}}"), "web")
		testbed.Eventually(t, "the name and the volume to be kept", func() bool {
			return strings.Count(alice.Try(t, "exec", "web", "wget", "-qO-", "web/log").Stdout, "started") == i+2
		})
		alice.Docker(t, "volume", "inspect", alice.Docker(t, "inspect", "-f", `{{range .Mounts}}{{if ne .Name "data"}}{{.Name}}{{end}}{{end}}`, "web"))
	}
}

package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// publishImage puts an image that prints mark in the registry, leaves none on the engine, and returns its name.
func publishImage(t *testing.T, registry *testbed.Registry, engine *testbed.Engine, mark, name string) string {
	raw, local := engine.Raw(t), testbed.Name("seed")
	loadImage(t, raw, mark, local+":1")
	defer raw.Docker(t, "rmi", local+":1")
	return registry.Seed(t, engine, local+":1", name)
}

func TestCoreAnUpToDatePullGetsNoManifest(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), testbed.NewRegistry(t, nil)
		var gets atomic.Int32
		app := inFrontOf(t, registry, func(r *http.Request) {
			if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
				gets.Add(1)
			}
		}) + "/app:1"
		count := func(c *testbed.Client) int32 {
			gets.Store(0)
			if said := c.Docker(t, "pull", app); !strings.Contains(said, "up to date") {
				t.Errorf("the pull said:\n%s", said)
			}
			return gets.Load()
		}
		publishImage(t, registry, gate.Engine, "old"+alice.Name, "app:1")
		alice.Docker(t, "pull", app)
		alone := count(alice.Client)
		raw.Docker(t, "pull", app)
		if beside, want := count(alice.Client), count(raw); alone > want || beside > want {
			t.Errorf("the namespace made %d GETs, and %d once the host had the tag; the host made %d", alone, beside, want)
		}

		publishImage(t, registry, gate.Engine, "new"+alice.Name, "app:1")
		alice.Docker(t, "pull", app)
		wantLines(t, "alice's image", markOf(t, alice.Client, app), "new"+alice.Name)
		wantLines(t, "the host's image", markOf(t, raw, app), "old"+alice.Name)
	})
}

func TestPullsUseTheDaemonsMirrors(t *testing.T) {
	t.Parallel()
	for _, containerd := range []bool{false, true} {
		t.Run(fmt.Sprint("containerd=", containerd), func(t *testing.T) {
			t.Parallel()
			// The daemon's proxy is the only way to an upstream, and lets nothing through. The same
			// server is also its first mirror, which asks for a password.
			var upstreamCalls, passwords atomic.Int32
			registry, port := testbed.NewRegistry(t, nil), testbed.Port()
			listener, err := net.Listen("tcp", ":"+port)
			testbed.Check(t, err)
			t.Cleanup(func() { _ = listener.Close() })
			go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // It ends with the test.
				if r.Method == http.MethodConnect {
					upstreamCalls.Add(1)
				}
				if _, password, _ := r.BasicAuth(); password != "" {
					passwords.Add(1)
				}
				w.Header().Set("Www-Authenticate", `Basic realm="mirror"`)
				w.WriteHeader(http.StatusUnauthorized)
			}))
			mirror := registry.Host
			engine := testbed.NewEngine(t, testbed.EngineOptions{
				ContainerdStore: containerd,
				Flags:           []string{"--registry-mirror", "http://registry.test:" + port, "--registry-mirror", "http://" + mirror},
				Env:             []string{"HTTPS_PROXY=http://" + testbed.HostIP + ":" + port, "NO_PROXY=registry.test"},
			})
			gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
			raw, alice, bob := engine.Raw(t), gate.AddUser(t, "alice"), gate.AddUser(t, "bob")
			publishImage(t, registry, engine, "mirrored", "team/app:1")
			publishImage(t, registry, engine, "other", "team/built:1")
			built := loadImage(t, raw, "built", "team/built:1")

			alice.Docker(t, "pull", "team/app:1")
			raw.Docker(t, "pull", "team/app:1")
			alice.Docker(t, "pull", "team/app:1")
			bob.Docker(t, "pull", alice.Docker(t, "inspect", "-f", "{{index .RepoDigests 0}}", "team/app:1"))
			if calls := upstreamCalls.Load(); calls > 0 {
				t.Errorf("the daemon tried the upstream %d times", calls)
			}
			// The host's own build keeps its tag throughout.
			alice.Docker(t, "pull", "team/built:1")
			wantLines(t, "alice's image", markOf(t, alice, "team/built:1"), "other")
			wantLines(t, "the host's image", imageID(t, raw, "team/built:1"), built)
			engine.NeverSaw(t, "POST", "fromImage", "built%3A1")
			alice.Refused(t, "pull each tag by its name", "pull", "-a", "team/built")
			if !engine.ContainerdStore() {
				return
			}

			// This store gives a mirror no password of the upstream's, and so neither may the gateway.
			for _, name := range []string{"team/app:1", "team/built:1"} {
				bob.Python(`import sys; client.images.pull(sys.argv[1], auth_config={"username": "bob", "password": "secret"})`, name).OK(t)
			}
			if passwords.Load() > 0 {
				t.Error("a mirror got the upstream's password")
			}

			upstream := testbed.Name("upstream") + ".test"
			folder := filepath.Join("/etc/docker/certs.d", upstream) // in the tests' own /etc
			testbed.Check(t, os.MkdirAll(folder, 0o755))
			hosts := fmt.Sprintf("[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n", "http://"+mirror)
			testbed.Check(t, os.WriteFile(filepath.Join(folder, "hosts.toml"), []byte(hosts), 0o644))
			bob.Docker(t, "pull", upstream+"/team/app:1")
			raw.Docker(t, "pull", upstream+"/team/app:1")
			alice.Docker(t, "pull", upstream+"/team/app:1")
			wantLines(t, "through hosts.toml", markOf(t, alice, upstream+"/team/app:1"), "mirrored")
		})
	}
}

func TestAGrantOfHostImagesDoesNotShowWhatAnotherIsPulling(t *testing.T) {
	t.Parallel()
	var atDaemon trap
	engine, registry := testbed.SharedEngine(t), testbed.NewRegistry(t, registryUsers)
	gate := watchedGateway(t, engine, atDaemon.check)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	private := publishImage(t, registry, engine, alice.Name, "private:1")
	gate.Run(t, "grant", bob.Name, "use", "hostimages")
	registry.Login(t, alice.Client, "alice")

	atDaemon.catch(t, "POST", "/tag", alice.Command("pull", private))
	id := imageID(t, engine.Raw(t), private)
	bob.Refused(t, "No such image", "tag", private, "taken:1")
	bob.Refused(t, "No such image", "image", "inspect", id)
	wantAbsent(t, "bob's list", listImages(t, bob.Client), registry.Host)
	gate.Process.Kill()
}

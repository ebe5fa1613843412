package integration

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// This file is about the host's names that a namespace's pull or push has for a while.

// inFrontOf returns the host of a registry that calls first before it passes a request on.
func inFrontOf(t *testing.T, registry *testbed.Registry, first func(*http.Request)) (host string) {
	behind, port := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Loopback}), testbed.Port()
	listener, err := net.Listen("tcp", ":"+port)
	testbed.Check(t, err)
	server := &http.Server{ReadHeaderTimeout: testbed.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first(r); r.Context().Err() == nil {
			behind.ServeHTTP(w, r)
		}
	})}
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = server.Close() })
	return "registry.test:" + port
}

// watchedGateway returns a gateway each of whose calls to the engine is shown to first before it goes on.
func watchedGateway(t *testing.T, engine *testbed.Engine, first func(*http.Request)) *testbed.Gateway {
	daemon := engine.Relay(t)
	return testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first(r); r.Context().Err() == nil {
			daemon.ServeHTTP(w, r)
		}
	}))})
}

// trap holds the next request whose method and path match, until its client leaves.
type trap struct{ method, path atomic.Value }

func (p *trap) check(r *http.Request) {
	if path, _ := p.path.Load().(string); path != "" && r.Method == p.method.Load() && strings.Contains(r.URL.Path, path) && p.path.CompareAndSwap(path, "") {
		body, _ := io.ReadAll(r.Body) // or the server would not see the client leave
		r.Body = io.NopCloser(bytes.NewReader(body))
		<-r.Context().Done()
	}
}

// catch starts a command, and returns once one of its requests is held.
func (p *trap) catch(t *testing.T, method, path string, command *testbed.Cmd) *testbed.Process {
	p.method.Store(method)
	p.path.Store(path)
	process := command.Start(t)
	process.Until(t, "send "+method+" "+path, func() bool { return p.path.Load() == "" })
	return process
}

func TestAPullOrPushThatIsCutShortLeavesTheHostsNames(t *testing.T) {
	t.Parallel()
	for _, containerd := range []bool{false, true} {
		t.Run(fmt.Sprint("containerd=", containerd), func(t *testing.T) {
			t.Parallel()
			var atDaemon, atRegistry trap
			engine, registry := testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: containerd}), testbed.NewRegistry(t, nil)
			gate := watchedGateway(t, engine, atDaemon.check)
			raw, alice, bob, ci := engine.Raw(t), gate.AddUser(t, "alice"), gate.AddUser(t, "bob"), hostWideEditor(t, gate)
			host := inFrontOf(t, registry, atRegistry.check)
			taken, free := host+"/taken:1", host+"/free:1"
			gate.Run(t, "grant", "alice", "use", "repositories", host)
			gate.Run(t, "grant", "bob", "use", "hostimages")
			hosts := loadImage(t, raw, "hosts", taken)
			alices := loadImage(t, alice, "alices", taken, free)
			// state is the host's names, and the gateway's markers.
			state := func() string {
				lines := strings.Split(listImages(t, raw, "-a", "--digests", "--format", "{{.Repository}}:{{.Tag}} {{.Digest}} {{.ID}}"), "\n")
				return strings.Join(slices.Sorted(slices.Values(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "/alice/") || strings.HasPrefix(line, "<none>") }))), "\n")
			}
			before := state()
			restart := func(what string) {
				gate.Process.Kill()
				if state() == before {
					t.Fatal("no name of the host's had moved when the gateway was killed " + what)
				}
				gate.Start(t)
				wantLines(t, "a host-wide user's first request", imageID(t, ci, taken), hosts)
				testbed.Eventually(t, "the names to be back after a kill "+what, func() bool { return state() == before })
			}

			client := atRegistry.catch(t, "PUT", "/manifests/", alice.Command("push", taken))
			bob.Refused(t, "No such image", "image", "inspect", taken)
			inspect := ci.Command("image", "inspect", "-f", "{{.Id}}", taken).Start(t)
			// Neither another gateway's start nor a request for another repository is held up, or ends the push.
			imageID(t, testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine}).Admin(t), testbed.Image)
			imageID(t, ci, testbed.Image)
			wantLines(t, "the temporary push tag", imageID(t, raw, taken), alices)
			client.Kill()
			wantLines(t, "what a host-wide user got", inspect.Wait(t).Stdout, hosts)
			testbed.Eventually(t, "the tag to be back after the client left", func() bool { return state() == before })

			atRegistry.catch(t, "PUT", "/manifests/", alice.Command("push", taken))
			atRegistry.catch(t, "PUT", "/manifests/", alice.Command("push", free))
			moved := filepath.Join(t.TempDir(), "moved")
			testbed.Check(t, os.Symlink(gate.Dir, moved))
			gate.Env = append(gate.Env, "DOCKGATE_DIR="+moved)
			restart("during two pushes, and its folder moved")
			atDaemon.catch(t, "GET", "/sha256/", alice.Command("push", taken))
			restart("after a push")

			// The push has reached the registry. Without the image, the pull makes the host a name with its digest.
			alice.Docker(t, "rmi", "-f", alices)
			atDaemon.catch(t, "POST", "/tag", alice.Command("pull", taken))
			restart("before the pulled image had a name")
			raw.Refused(t, "No such image", "image", "inspect", alices)
			atDaemon.catch(t, "GET", "/alice/sha256/", alice.Command("pull", taken))
			restart("after it had")
			wantLines(t, "alice's image", imageID(t, alice, taken), alices)
			if names := namesOf(t, alice, alices); !strings.Contains(names, "@sha256:") {
				t.Errorf("the pull was not finished: %s", names)
			}
		})
	}
}

func TestPushesAndPullsOfOneRepositoryAtOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		alice, bob := gate.AddUser(t, testbed.Name("alice")), gate.AddUser(t, testbed.Name("bob"))
		// The registry rewrites its records in place, and fails a request that reads one meanwhile.
		var turn sync.Mutex
		repository := inFrontOf(t, testbed.NewRegistry(t, nil), func(r *http.Request) {
			turn.Lock()
			context.AfterFunc(r.Context(), turn.Unlock)
		}) + "/app"
		gate.Run(t, "grant", alice.Name, "use", "repositories", repository)
		id := loadImage(t, alice, alice.Name, repository+":1", repository+":2")
		alice.Docker(t, "push", repository+":1")
		var running []*testbed.Process
		for range 2 {
			running = append(running, alice.Command("push", repository+":1").Start(t), bob.Command("pull", repository+":1").Start(t), alice.Command("push", repository+":2").Start(t))
		}
		for _, process := range running {
			if result := process.Wait(t); result.Code != 0 {
				t.Error(result)
			}
		}
		wantAbsent(t, "the host", " "+namesOf(t, gate.Engine.Raw(t), id), " "+repository, "push.")
	})
}

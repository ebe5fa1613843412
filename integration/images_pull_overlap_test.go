package integration

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// keepsTagSetDuringPulls has the host set a tag while two namespaces pull it, and calls then before the pulls go on.
func keepsTagSetDuringPulls(t *testing.T, gate *testbed.Gateway, then func(hosts string)) {
	raw, alice, bob, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), newTenant(t, gate, "bob"), testbed.NewRegistry(t, nil)
	publishImage(t, registry, gate.Engine, "pulled"+alice.Name, "app:1")
	own := loadImage(t, raw, "own"+alice.Name, alice.Name+":1")
	var reached atomic.Bool
	resume := make(chan struct{})
	app := inFrontOf(t, registry, func(r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			reached.Store(true)
			<-resume
		}
	}) + "/app:1"

	pulls := []*testbed.Process{alice.Command("pull", app).Start(t), bob.Command("pull", app).Start(t)}
	pulls[0].Until(t, "ask for a blob", reached.Load)
	raw.Docker(t, "tag", own, app)
	then(own)
	close(resume)
	for _, pull := range pulls {
		if result := pull.Wait(t); result.Code != 0 {
			t.Error(result)
		}
	}
	wantLines(t, "the host's tag", imageID(t, raw, app), own)
	wantLines(t, "bob's image", markOf(t, bob.Client, app), "pulled"+alice.Name)
}

func TestTheHostKeepsATagThatItSetsDuringAPull(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		keepsTagSetDuringPulls(t, gate, func(string) {})
	})
}

func TestABusyHostKeepsATagThatItSetsDuringAPull(t *testing.T) {
	t.Parallel()
	const remembered = 256 // events, by the daemon
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{})})
	raw := gate.Engine.Raw(t)
	keepsTagSetDuringPulls(t, gate, func(hosts string) {
		for range remembered {
			if reply := ask(raw, "POST", "/images/"+hosts+"/tag?repo=busy", ""); reply.Status != http.StatusCreated {
				t.Fatal(reply)
			}
		}
	})
}

// pause holds the next request that is shown to it, once it is set.
type pause struct {
	next atomic.Pointer[context.Context]
}

func (p *pause) set(t *testing.T) (resume func()) {
	ctx, cancel := context.WithCancel(t.Context())
	p.next.Store(&ctx)
	return func() {
		p.next.Store(nil)
		cancel()
	}
}

func (p *pause) reached() bool { return p.next.Load() == nil }

func (p *pause) hold() {
	if ctx := p.next.Swap(nil); ctx != nil {
		<-(*ctx).Done()
	}
}

// The containerd store removes a digest along with every tag of its repository that the image has by then.
func TestAPullTakesNoTagThatArrivesAsItRemovesItsDigest(t *testing.T) {
	onBothStores(t, func(t *testing.T, shared *testbed.Gateway, _ bool) {
		engine, registry := shared.Engine, testbed.NewRegistry(t, nil)
		var atPull, atRemoval pause
		gate := watchedGateway(t, engine, func(r *http.Request) {
			switch query := r.URL.Query(); {
			case query.Has("fromImage") && !query.Has("platform"):
				atPull.hold()
			case r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "@sha256:"):
				atRemoval.hold()
			}
		})
		raw, alice, bob := engine.Raw(t), gate.AddUser(t, testbed.Name("alice")), gate.AddUser(t, testbed.Name("bob"))
		host := inFrontOf(t, registry, func(*http.Request) {}) // another name than publishImage tags and removes
		// outdated gives the host an older image under a tag than the registry has.
		outdated := func(repository string) (tag, hosts string) {
			tag = host + "/" + repository + ":1"
			publishImage(t, registry, engine, testbed.Name("old"), repository+":1")
			raw.Docker(t, "pull", tag)
			publishImage(t, registry, engine, repository+alice.Name, repository+":1")
			return tag, imageID(t, raw, tag)
		}
		succeeds := func(pull *testbed.Process) {
			if result := pull.Wait(t); result.Code != 0 {
				t.Fatal(result)
			}
		}
		// pullAround calls arrive just before alice's pull removes a digest, or after the pull if it removes none.
		pullAround := func(name string, arrive func()) {
			resume := atRemoval.set(t)
			pull := alice.Command("pull", name).Start(t)
			pull.Until(t, "remove a digest or end", func() bool { return atRemoval.reached() || !pull.Running() })
			if !pull.Running() {
				resume()
			}
			arrive()
			resume()
			succeeds(pull)
		}
		// besideBobs has bob's pull of a tag move it within alice's pull of name.
		besideBobs := func(name, tag, hosts string) {
			resume := atPull.set(t)
			pull := bob.Command("pull", tag).Start(t)
			pull.Until(t, "reach the daemon", atPull.reached)
			pullAround(name, func() {
				resume()
				pull.Until(t, "move the tag or end", func() bool {
					return !pull.Running() || !strings.Contains(ask(raw, "GET", "/images/"+tag+"/json", "").Body, hosts)
				})
			})
			succeeds(pull)
			wantLines(t, "the host's tag", imageID(t, raw, tag), hosts)
			wantLines(t, "bob's image", imageID(t, bob, tag), imageID(t, alice, name))
		}

		tag, hosts := outdated("by-tag")
		besideBobs(tag, tag, hosts)

		tag, hosts = outdated("by-digest")
		alice.Docker(t, "pull", tag)
		besideBobs(alice.Docker(t, "inspect", "-f", "{{index .RepoDigests 0}}", tag), tag, hosts)

		tag, hosts = outdated("by-host")
		other := host + "/by-host:2"
		publishImage(t, registry, engine, "by-host"+alice.Name, "by-host:2")
		pullAround(tag, func() { raw.Docker(t, "pull", other) })
		wantLines(t, "the host's tag", imageID(t, raw, tag), hosts)
		wantLines(t, "the host's new tag", imageID(t, raw, other), imageID(t, alice, tag))
	})
}

// The containerd store fails to move a tag if a pull sets it just then.
func TestAPullReturnsTheHostsTagThoughTheDaemonFailsOnce(t *testing.T) {
	t.Parallel()
	engine, registry := testbed.SharedEngine(t), testbed.NewRegistry(t, nil)
	app, daemon := inFrontOf(t, registry, func(*http.Request) {})+"/app:1", engine.Relay(t)
	var failed atomic.Bool
	socket := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("repo") == app && !failed.Swap(true) {
			http.Error(w, "failed to create an image after deleting the existing one", http.StatusInternalServerError)
			return
		}
		daemon.ServeHTTP(w, r)
	}))
	raw, alice := engine.Raw(t), testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + socket}).AddUser(t, testbed.Name("alice"))
	publishImage(t, registry, engine, "old"+alice.Name, "app:1")
	raw.Docker(t, "pull", app)
	hosts := imageID(t, raw, app)
	publishImage(t, registry, engine, "new"+alice.Name, "app:1")

	alice.Docker(t, "pull", app)
	if !failed.Load() {
		t.Error("the pull did not move the host's tag")
	}
	wantLines(t, "the host's tag", imageID(t, raw, app), hosts)
	wantLines(t, "alice's image", markOf(t, alice, app), "new"+alice.Name)
}

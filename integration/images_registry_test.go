package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

var registryUsers = map[string]string{"alice": "correct horse"}

func TestCorePullMovesNoTagAndOpensNoDoor(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, bob, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), newTenant(t, gate, "bob"), testbed.NewRegistry(t, registryUsers)
		publish := func(mark, name string) string {
			loadImage(t, raw, mark, mark+":1")
			defer raw.Docker(t, "rmi", mark+":1")
			return registry.Seed(t, gate.Engine, mark+":1", name)
		}
		app := publish("first"+alice.Name, "team/app:1")
		repository := strings.TrimSuffix(app, ":1")
		hosts := loadImage(t, raw, "hosts"+alice.Name, app)
		registry.Login(t, alice.Client, "alice")

		run := alice.Try(t, "run", "--rm", "--network", "none", app)
		if run.Stdout != "first"+alice.Name || !strings.Contains(run.Stderr, "1: Pulling from team/app") || !strings.Contains(run.Stderr, "Status: Downloaded newer image for "+app) {
			t.Errorf("pull on run: %v", run)
		}
		first, pinned := imageID(t, alice.Client, app), alice.Docker(t, "inspect", "-f", "{{index .RepoDigests 0}}", app)
		wantLines(t, "names", namesOf(t, alice.Client, pinned), app, pinned)
		wantLines(t, "the host's tag", imageID(t, raw, app), hosts)
		wantAbsent(t, "the host", " "+namesOf(t, raw, first), " "+repository)
		if again := alice.Docker(t, "pull", "--platform", "linux/"+runtime.GOARCH, app); !strings.Contains(again, "Image is up to date for "+app) {
			t.Errorf("a second pull said:\n%s", again)
		}
		registry.Login(t, raw, "alice")
		alice.Refused(t, raw.Try(t, "pull", repository+":none").Stderr, "pull", repository+":none")

		for _, name := range []string{app, pinned} {
			bob.Refused(t, "no basic auth credentials", "run", "--rm", name)
		}
		bob.Refused(t, "no basic auth credentials", "pull", "-a", repository)
		bob.Refused(t, "No such image", "run", "--pull", "never", first)
		registry.Login(t, bob.Client, "alice")
		if said := bob.Docker(t, "pull", pinned); !strings.Contains(said, "Downloaded newer image for "+pinned) {
			t.Errorf("bob's pull said:\n%s", said)
		}
		wantLines(t, "bob's names", namesOf(t, bob.Client, first), pinned)
		bob.Docker(t, "rmi", pinned)

		raw.Docker(t, "push", app)
		publish("second"+alice.Name, "team/app:2")
		before := namesOf(t, raw, hosts)
		alice.Refused(t, "pull each tag by its name", "pull", "--all-tags", repository)
		wantLines(t, "the host's names", namesOf(t, raw, hosts), strings.Fields(before)...)
		raw.Docker(t, "tag", app, alice.Name+":kept")
		raw.Docker(t, "rmi", app)
		before = namesOf(t, raw, hosts)
		alice.Docker(t, "pull", "--all-tags", repository)
		wantLines(t, "all tags", tagsOf(t, alice.Client, repository), app, repository+":2", repository+":<none>")
		wantLines(t, "the new tag", markOf(t, alice.Client, app), "hosts"+alice.Name)
		wantLines(t, "the old digest", markOf(t, alice.Client, pinned), "first"+alice.Name)
		alice.Docker(t, "image", "prune", "-af")
		wantLines(t, "the host's names", namesOf(t, raw, hosts), strings.Fields(before)...)
		raw.Refused(t, "No such image", "image", "inspect", first)
	})
}

func TestCorePushNeedsItsRepositoryAndPutsTheHostsTagBack(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), testbed.NewRegistry(t, registryUsers)
		repository := registry.Host + "/team/app"
		hosts := loadImage(t, raw, "hosts"+alice.Name, repository+":1", repository+":hosts")
		own := loadImage(t, alice.Client, alice.Name, repository+":1", repository+":2", registry.Host+"/teamster/app:1")
		before := namesOf(t, raw, hosts)

		alice.Refused(t, "dockgate grant "+alice.Name+" use repositories "+repository, "push", repository+":1")
		gate.Engine.NeverSaw(t, "POST", repository+"/push")
		gate.Run(t, "grant", alice.Name, "use", "repositories", registry.Host+"/team")
		alice.Refused(t, "repositories", "push", registry.Host+"/teamster/app:1")
		alice.Refused(t, "no basic auth credentials", "push", repository+":1")
		registry.Login(t, alice.Client, "alice")
		alice.Refused(t, "An image does not exist locally with the tag", "push", repository+":hosts")
		wantAbsent(t, "push", alice.Docker(t, "push", "--all-tags", repository), "dockgate.invalid", "hosts")
		if names := namesOf(t, alice.Client, own); !strings.Contains(names, repository+"@sha256:") {
			t.Errorf("the push left no digest: %s", names)
		}
		wantLines(t, "the host's names", namesOf(t, raw, hosts), strings.Fields(before)...)
		wantAbsent(t, "the host", " "+namesOf(t, raw, own), " "+repository, "push.")

		alice.Docker(t, "rmi", "-f", own)
		alice.Refused(t, "not found", "pull", repository+":hosts")
		alice.Docker(t, "pull", repository+":2")
		wantLines(t, "what was pushed", markOf(t, alice.Client, repository+":2"), alice.Name)
	})
}

func TestPullObeysTheRegistriesGrant(t *testing.T) {
	t.Parallel()
	gate, registry := testbed.SharedGateway(t), testbed.NewRegistry(t, nil)
	alice := newTenant(t, gate, "alice")
	registry.Seed(t, gate.Engine, testbed.Image, "base:1")
	alice.Refused(t, "local-registry", "pull", registry.Loopback+"/base:1")
	alice.Refused(t, "local-registry", "pull", "-a", registry.Loopback+"/base")
	gate.Engine.NeverSaw(t, registry.Loopback)
	wantLines(t, "docker-py", alice.Python(`import sys; print(*client.images.pull(sys.argv[1], "1").tags)`, registry.Host+"/base").OK(t), registry.Host+"/base:1", testbed.Image)
}

func TestPullPicksItsPlatformWhateverTheHostHas(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, containerd bool) {
		raw, alice, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), testbed.NewRegistry(t, nil)
		app := registry.Host + "/app:1"
		var manifests []string
		for _, platform := range []string{runtime.GOARCH, "s390x"} {
			raw.Command("import", "--platform", "linux/"+platform, "-", alice.Name).WithStdin(tarOf(t, "file", platform)).OK(t)
			raw.Docker(t, "tag", alice.Name, registry.Host+"/app:"+platform)
			said := strings.Fields(raw.Docker(t, "push", registry.Host+"/app:"+platform)) // ends "digest: D size: N"
			raw.Docker(t, "rmi", alice.Name, registry.Host+"/app:"+platform)
			mediaType := map[bool]string{false: "docker.distribution.manifest.v2", true: "oci.image.manifest.v1"}[containerd]
			manifests = append(manifests, fmt.Sprintf(`{"mediaType":"application/vnd.%s+json","digest":%q,"size":%s,"platform":{"os":"linux","architecture":%q}}`,
				mediaType, said[len(said)-3], said[len(said)-1], platform))
		}
		const indexType = "application/vnd.oci.image.index.v1+json"
		put, err := http.NewRequest(http.MethodPut, "http://"+registry.Loopback+"/v2/app/manifests/1",
			strings.NewReader(`{"schemaVersion":2,"mediaType":"`+indexType+`","manifests":[`+strings.Join(manifests, ",")+`]}`))
		testbed.Check(t, err)
		put.Header.Set("Content-Type", indexType)
		reply, err := http.DefaultClient.Do(put)
		testbed.Check(t, err)
		testbed.Check(t, reply.Body.Close())

		raw.Docker(t, "pull", app)
		before := namesOf(t, raw, app)
		alice.Docker(t, "pull", "--platform", "linux/s390x", app)
		wantLines(t, "alice's", alice.Docker(t, "image", "inspect", "--platform", "linux/s390x", "-f", "{{.Architecture}}", app), "s390x")
		wantLines(t, "the host's", raw.Docker(t, "image", "inspect", "-f", "{{.Architecture}}", app), runtime.GOARCH)
		wantLines(t, "alice's names", namesOf(t, alice.Client, app), slices.DeleteFunc(strings.Fields(before), func(name string) bool { return !strings.HasPrefix(name, registry.Host) })...)
		file := filepath.Join(t.TempDir(), "saved.tar")
		alice.Docker(t, "save", "-o", file, app)
		newTenant(t, gate, "bob").Docker(t, "load", "-i", file)
	})
}

func TestNamespacesPullAndRemoveOneImageAtOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, registry, mark := gate.Engine.Raw(t), testbed.NewRegistry(t, nil), testbed.Name("shared")
		id := loadImage(t, raw, mark, mark+":1")
		app := registry.Seed(t, gate.Engine, mark+":1", "app:1")
		raw.Docker(t, "rmi", mark+":1")
		var users sync.WaitGroup
		for range 3 {
			user := gate.AddUser(t, testbed.Name("user"))
			users.Go(func() {
				for range 5 {
					pulled := user.Do(t, "POST", "/images/create?fromImage="+app, "")
					if removed := user.Do(t, "DELETE", "/images/"+app, ""); !strings.Contains(pulled.Body, "Downloaded newer image") || !strings.Contains(removed.Body, id) {
						t.Errorf("pull: %v\nrmi: %v", pulled, removed)
					}
				}
			})
		}
		users.Wait()
		wantAbsent(t, "the host", listImages(t, raw, "--digests"), registry.Host, strings.Replace(registry.Host, ":", "_", 1))
	})
}

// The image is removed before each call from the end of the daemon's pull to its first stored name, in turn.
func TestAPullOutlastsARemovalOfItsImage(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, mark := gate.Engine.Raw(t), testbed.Name("shared")
		id := loadImage(t, raw, mark, mark+":1")
		app := testbed.NewRegistry(t, nil).Seed(t, gate.Engine, mark+":1", "app:1")
		raw.Docker(t, "rmi", mark+":1")
		var callsLeft, removals atomic.Int32
		var pulled, beforeName atomic.Bool
		alice := watchedGateway(t, gate.Engine, func(r *http.Request) {
			if r.URL.Query().Has("fromImage") {
				pulled.Store(true)
			}
			// The gateway's background work makes other calls at any time.
			if !pulled.Load() || !strings.Contains(r.URL.Path, id) && !strings.Contains(r.URL.Path, "/app:1") {
				return
			}
			names := strings.HasSuffix(r.URL.Path, "/tag")
			if left := callsLeft.Add(-1); left == 0 || left > 0 && names {
				callsLeft.Store(0)
				beforeName.Store(names)
				if ask(raw, "DELETE", "/images/"+id+"?force=1", "").Status == http.StatusOK {
					removals.Add(1)
				}
			}
		}).AddUser(t, testbed.Name("alice"))
		for point := int32(1); !beforeName.Load(); point++ {
			pulled.Store(false)
			callsLeft.Store(point)
			alice.Docker(t, "pull", app)
			if callsLeft.Load() > 0 {
				t.Fatalf("the pull made fewer than %d calls, and none gave a name", point)
			}
			wantLines(t, "the image", alice.Docker(t, "images", "--quiet", "--no-trunc", app), id)
			alice.Docker(t, "rmi", app)
		}
		if removals.Load() < 2 {
			t.Errorf("the image was removed only %d times", removals.Load())
		}
	})
}

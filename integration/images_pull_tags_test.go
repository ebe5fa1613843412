package integration

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/integration/testbed"
)

// This file is about pulls that could leave a plain tag on a namespace's image.

// publishBroken puts an image in the registry whose configuration names a layer that its manifest lacks.
// It returns the digest of the manifest.
func publishBroken(t *testing.T, registry *testbed.Registry, repository, tag string) string {
	send := func(method, address, body string) http.Header {
		request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
		testbed.Check(t, err)
		request.Header.Set("Content-Type", ocispec.MediaTypeImageManifest)
		reply, err := http.DefaultClient.Do(request)
		testbed.Check(t, err)
		defer reply.Body.Close()
		if reply.StatusCode >= http.StatusMultipleChoices {
			t.Fatalf("%s %s: %s", method, address, reply.Status)
		}
		return reply.Header
	}
	base := "http://" + registry.Loopback + "/v2/" + repository
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"rootfs":{"type":"layers","diff_ids":[%q]}}`,
		runtime.GOARCH, digest.FromString(base+tag))
	upload := send(http.MethodPost, base+"/blobs/uploads/", "").Get("Location")
	send(http.MethodPut, upload+"&digest="+digest.FromString(config).String(), config)
	return send(http.MethodPut, base+"/manifests/"+tag,
		fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":{"mediaType":%q,"digest":%q,"size":%d},"layers":[]}`,
			ocispec.MediaTypeImageManifest, ocispec.MediaTypeImageConfig, digest.FromString(config), len(config))).Get("Docker-Content-Digest")
}

func TestCoreAPullOfABrokenImageLeavesTheHostsNames(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), testbed.NewRegistry(t, nil)
		var during atomic.Value // the tags of the host's image
		repository := inFrontOf(t, registry, func(r *http.Request) {
			if name, ok := strings.CutSuffix(r.URL.Path, "/manifests/taken"); ok {
				taken := r.Host + strings.TrimPrefix(name, "/v2") + ":taken"
				during.Store(raw.Try(t, "image", "inspect", "-f", "{{.RepoTags}}", taken).Stdout)
			}
		}) + "/app"
		taken, free := repository+":taken", repository+":free"
		hosts := loadImage(t, raw, "hosts"+alice.Name, taken)
		raw.Docker(t, "push", taken)
		before := namesOf(t, raw, hosts)
		broken := []string{publishBroken(t, registry, "app", "taken"), publishBroken(t, registry, "app", "free")}

		for _, name := range []string{taken, free} {
			alice.Refused(t, "layers", "pull", name)
		}
		if names, _ := during.Load().(string); !strings.Contains(names, "/pull.old/") {
			t.Errorf("during the pull, the host's image had no marker: %s", names)
		}
		wantLines(t, "the host's tag", imageID(t, raw, taken), hosts)
		wantLines(t, "the host's names", namesOf(t, raw, hosts), strings.Fields(before)...)
		wantLines(t, "the host's image", markOf(t, raw, taken), "hosts"+alice.Name)
		raw.Refused(t, "No such image", "image", "inspect", free)
		raw.Refused(t, "No such image", "rmi", free)
		for _, id := range broken { // as the containerd store would name them
			raw.Refused(t, "No such image", "rmi", id)
		}
	})
}

func TestCoreAPullOfEveryTagLeavesNoneOnTheHostThoughItYields(t *testing.T) {
	t.Parallel()
	engine, registry := testbed.NewEngine(t, testbed.EngineOptions{}), testbed.NewRegistry(t, nil)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	raw, alice, bob := engine.Raw(t), gate.AddUser(t, "alice"), gate.AddUser(t, "bob")
	// The registry lists tags in no fixed order, so each is large enough to take all slots.
	for _, name := range []string{"app:1", "app:2", "other:1"} {
		loadLayers(t, raw, "seed:1", 3, 1<<20, "{}").OK(t)
		registry.Seed(t, engine, "seed:1", name)
		raw.Docker(t, "rmi", "seed:1")
	}
	var link slowLink
	var first atomic.Value
	slow := &testbed.Registry{Loopback: strings.Replace(link.inFrontOf(t, registry), "registry.test", "127.0.0.1", 1)}
	var second atomic.Bool
	repository := inFrontOf(t, slow, func(r *http.Request) {
		_, tag, _ := strings.Cut(r.URL.Path, "/manifests/")
		if len(tag) == 1 && !first.CompareAndSwap(nil, tag) && first.Load() != tag && !second.Swap(true) {
			link.slow.Store(true)
		}
	}) + "/app"

	pull := alice.Command("pull", "--all-tags", repository).Start(t)
	pull.Until(t, "reach the second tag's layers", func() bool { return second.Load() && link.bodies.Load() >= 3 })
	arrived := fmt.Sprint(repository, ":", first.Load())
	pull.Until(t, "take the first tag off the host", func() bool { return raw.Try(t, "image", "inspect", arrived).Code != 0 })
	imageID(t, alice, arrived)
	bob.Docker(t, "pull", registry.Host+"/other:1")
	link.slow.Store(false)
	if result := pull.Wait(t); result.Code != 0 || !strings.Contains(result.Stdout, "Paused") {
		t.Fatalf("the pull should yield and then finish: %v", result)
	}
	wantLines(t, "alice's tags", tagsOf(t, alice), repository+":1", repository+":2")
	wantAbsent(t, "the host", listImages(t, raw, "--format", "{{.Repository}}"), repository)
}

func TestCoreAPullForAnotherPlatformDoesNotMoveTheHostsTag(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, registry := gate.Engine.Raw(t), newTenant(t, gate, "alice"), testbed.NewRegistry(t, nil)
		tag := testbed.Name("tag")
		app := registry.Host + "/app:" + tag
		layer := tarOf(t, "file", alice.Name) // loaded, as Engine 20.10 imports only for its own platform
		config := fmt.Sprintf(`{"os":"linux","architecture":"s390x","config":{},"rootfs":{"type":"layers","diff_ids":[%q]}}`,
			digest.FromString(layer))
		manifest := fmt.Sprintf(`[{"Config":"config.json","Layers":["layer"],"RepoTags":["%s:latest"]}]`, alice.Name)
		raw.Command("load").WithStdin(tarOf(t, "layer", layer, "config.json", config, "manifest.json", manifest)).OK(t)
		hosts := loadImage(t, raw, "hosts"+alice.Name, app)
		raw.Docker(t, "push", app)
		raw.Docker(t, "tag", app, app+"-kept") // the classic store would drop the digest with the repository's last tag
		registry.Seed(t, gate.Engine, alice.Name, "app:"+tag)
		raw.Docker(t, "rmi", alice.Name)
		raw.Docker(t, "tag", hosts, app)
		before := namesOf(t, raw, hosts)

		alice.Docker(t, "pull", "--platform", "linux/s390x", app)
		gate.Engine.NeverSaw(t, "POST", "fromImage", "app%3A"+tag)
		wantLines(t, "alice's", alice.Docker(t, "image", "inspect", "-f", "{{.Architecture}}", app), "s390x")
		wantLines(t, "the host's names", namesOf(t, raw, hosts), strings.Fields(before)...)
	})
}

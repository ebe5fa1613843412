package integration

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"

	"dockgate/integration/testbed"
)

// loadLayers loads an image with so many layers that no other image has, and with these labels, which are JSON.
func loadLayers(t *testing.T, c *testbed.Client, tag string, count int, labels string) *testbed.Cmd {
	var files, names, hashes []string
	for i := range count {
		layer, name := tarOf(t, fmt.Sprint("file", i), rand.Text()), fmt.Sprint("layer", i)
		files = append(files, name, layer)
		names = append(names, `"`+name+`"`)
		hashes = append(hashes, `"`+digest.FromString(layer).String()+`"`)
	}
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"config":{"Cmd":["none"],"Labels":%s},"rootfs":{"type":"layers","diff_ids":[%s]}}`,
		runtime.GOARCH, labels, strings.Join(hashes, ","))
	manifest := fmt.Sprintf(`[{"Config":"config.json","Layers":[%s],"RepoTags":[%q]}]`, strings.Join(names, ","), tag)
	return c.Command("load").WithStdin(tarOf(t, append(files, "config.json", config, "manifest.json", manifest)...))
}

func TestASlowTransferYieldsTheDaemonsSlotsAndStillFinishes(t *testing.T) {
	t.Parallel()
	engine, registry := testbed.NewEngine(t, testbed.EngineOptions{}), testbed.NewRegistry(t, nil) // so that it has the slots to itself
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	raw, alice, ci := engine.Raw(t), gate.AddUser(t, "alice"), hostWideEditor(t, gate)
	var held atomic.Int32
	var resume atomic.Pointer[chan struct{}]
	stalling := inFrontOf(t, registry, func(r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			held.Add(1)
			select {
			case <-*resume.Load():
			case <-r.Context().Done():
			}
		}
	})
	gate.Run(t, "grant", "alice", "use", "repositories")

	for i, c := range []struct {
		verb       string
		slots      int32
		slow, fast *testbed.Client
	}{{"push", 5, alice, ci}, {"push", 5, ci, alice}, {"pull", 3, alice, ci}, {"pull", 3, ci, alice}} {
		slow, fast := fmt.Sprint(stalling, "/slow:", i%2), fmt.Sprint(registry.Host, "/fast:", i%2)
		if c.verb == "push" {
			loadLayers(t, c.slow, slow, 6, "{}").OK(t)
			loadLayers(t, c.fast, fast, 1, "{}").OK(t)
		}
		open := make(chan struct{})
		resume.Store(&open)
		held.Store(0)
		stalled := c.slow.Command(c.verb, slow).Start(t)
		stalled.Until(t, "take every slot", func() bool { return held.Load() >= c.slots || engine.ContainerdStore() && held.Load() > 0 })

		if said := c.fast.Docker(t, c.verb, fast); !strings.Contains(said, "other users' transfers hold the daemon's") && !engine.ContainerdStore() {
			t.Errorf("the %s did not say why it waited:\n%s", c.verb, said)
		}
		close(open)
		if result := stalled.Wait(t); result.Code != 0 {
			t.Error(result)
		}
		c.slow.Docker(t, "rmi", slow)
		c.fast.Docker(t, "rmi", fast)
	}
	wantLines(t, "the host's images", tagsOf(t, raw), testbed.Image)
}

func TestAPushHoldsUpOnlyThoseWhoNeedItsTag(t *testing.T) {
	t.Parallel()
	var atRegistry trap
	gate := testbed.SharedGateway(t)
	repository := inFrontOf(t, testbed.NewRegistry(t, nil), atRegistry.check) + "/app"
	alice, bob, ci := newTenant(t, gate, "alice"), newTenant(t, gate, "bob"), hostWideEditor(t, gate)
	for _, user := range []tenant{alice, bob} {
		gate.Run(t, "grant", user.Name, "use", "repositories", repository)
		loadImage(t, user.Client, user.Name, repository+":1", repository+":2")
	}
	hosts := loadImage(t, gate.Engine.Raw(t), ci.Name, repository+":1")

	// The image is larger than the buffers between the daemon and this client, which reads none of it.
	save, err := ci.HTTP.Get(ci.URL("/images/get?names=" + repository + ":1"))
	testbed.Check(t, err)
	defer save.Body.Close()
	wantAbsent(t, "a push beside a stalled save", bob.Docker(t, "push", repository+":1"), "Waiting up to")
	_, err = io.Copy(io.Discard, save.Body)
	testbed.Check(t, err)

	stalled := atRegistry.catch(t, "PUT", "/manifests/", alice.Command("push", repository+":1"))
	bob.Docker(t, "push", repository+":2")
	bob.Docker(t, "pull", repository+":1")
	second := bob.Command("push", repository+":1").Start(t)
	second.WaitFor(t, "another request is pushing "+repository+":1")
	stalled.Kill()
	if result := second.Wait(t); result.Code != 0 {
		t.Error(result)
	}
	wantLines(t, "the host's tag", imageID(t, ci, repository+":1"), hosts)
}

package integration

import (
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"dockgate/integration/testbed"
)

// loadLayers loads an image with layers of that size that no other image has, and with these labels, which are JSON.
func loadLayers(t *testing.T, c *testbed.Client, tag string, count, size int, labels string) *testbed.Cmd {
	var files, names, hashes []string
	for i := range count {
		noise := make([]byte, size)
		_, _ = rand.Read(noise) // it never fails
		layer, name := tarOf(t, fmt.Sprint("file", i), string(noise)), fmt.Sprint("layer", i)
		files = append(files, name, layer)
		names = append(names, `"`+name+`"`)
		hashes = append(hashes, `"`+digest.FromString(layer).String()+`"`)
	}
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"config":{"Cmd":["none"],"Labels":%s},"rootfs":{"type":"layers","diff_ids":[%s]}}`,
		runtime.GOARCH, labels, strings.Join(hashes, ","))
	manifest := fmt.Sprintf(`[{"Config":"config.json","Layers":[%s],"RepoTags":[%q]}]`, strings.Join(names, ","), tag)
	return c.Command("load").WithStdin(tarOf(t, append(files, "config.json", config, "manifest.json", manifest)...))
}

// slowLink moves each body at 40 KB/s while slow is set.
type slowLink struct {
	slow   atomic.Bool
	bodies atomic.Int32 // of layers, under way
}

type slowBody struct {
	io.ReadCloser
	link *slowLink
}

func (b slowBody) Read(p []byte) (int, error) {
	if b.link.slow.Load() {
		time.Sleep(100 * time.Millisecond)
		p = p[:min(len(p), 4000)]
	}
	return b.ReadCloser.Read(p)
}

// inFrontOf returns the host by which the registry is reached over the link.
func (l *slowLink) inFrontOf(t *testing.T, registry *testbed.Registry) string {
	behind, port := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Loopback}), testbed.Port()
	behind.FlushInterval = -1
	behind.ErrorLog = log.New(io.Discard, "", 0)
	behind.ModifyResponse = func(reply *http.Response) error {
		reply.Body = slowBody{reply.Body, l}
		return nil
	}
	// A narrow link holds little in its buffers.
	narrow := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 8192)
		})
	}}
	listener, err := narrow.Listen(t.Context(), "tcp", ":"+port)
	testbed.Check(t, err)
	server := &http.Server{ReadHeaderTimeout: testbed.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") && r.Method != http.MethodHead && r.Method != http.MethodPost {
			l.bodies.Add(1)
			defer l.bodies.Add(-1)
			r.Body = slowBody{r.Body, l}
		}
		behind.ServeHTTP(w, r)
	})}
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = server.Close() })
	return "registry.test:" + port
}

func TestCoreASlowTransferYieldsTheDaemonsSlotsAndStillFinishes(t *testing.T) {
	t.Parallel()
	engine, registry := testbed.NewEngine(t, testbed.EngineOptions{}), testbed.NewRegistry(t, nil) // so that it has the slots to itself
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	raw, alice, ci := engine.Raw(t), gate.AddUser(t, "alice"), hostWideEditor(t, gate)
	gate.Run(t, "grant", "alice", "use", "repositories")

	for i, c := range []struct {
		verb       string
		slots      int32
		slow, fast *testbed.Client
	}{{"push", 5, alice, ci}, {"push", 5, ci, alice}, {"pull", 3, alice, ci}, {"pull", 3, ci, alice}} {
		// Each case has a link of its own, as a body that was cancelled can stay under way for a while.
		var link slowLink
		slow, fast := fmt.Sprint(link.inFrontOf(t, registry), "/slow:", i%2), fmt.Sprint(registry.Host, "/fast:", i%2)
		if c.verb == "push" {
			loadLayers(t, c.slow, slow, int(c.slots), 1<<20, "{}").OK(t)
			loadLayers(t, c.fast, fast, 1, 16, "{}").OK(t)
		}
		link.slow.Store(true)
		stalled := c.slow.Command(c.verb, slow).Start(t)
		stalled.Until(t, "take every slot", func() bool { return link.bodies.Load() >= c.slots })

		began := time.Now()
		said := c.fast.Docker(t, c.verb, fast)
		if !strings.Contains(said, "other users' transfers hold the daemon's") && !engine.ContainerdStore() {
			t.Errorf("%s's %s took %v, and did not say why it waited:\n%s", c.fast.Name, c.verb, time.Since(began), said)
		}
		link.slow.Store(false)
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

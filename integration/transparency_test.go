package integration

import (
	"archive/tar"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"dockgate/integration/testbed"
)

func TestCoreRepliesAreTheDaemonsOwn(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, raw := hostOperator(t, gate), gate.Engine.Raw(t)
	box := user.Sleeper(t, "--network", "none", "--env", "NOTE=<é> & \"more\"")
	image := testbed.Name("image") + ":latest" // a history has the image's tags, and other tests tag the shared one
	loadImage(t, raw, image, image)
	for _, c := range []struct{ method, path, body string }{
		{"HEAD", "/_ping", ""},
		{"GET", "/_ping", ""},
		{"GET", "/version", ""},
		{"GET", "/v1.41/containers/" + box + "/json", ""},
		{"GET", "/v1.24/containers/" + box + "/json", ""},
		{"GET", "/containers/" + box + "/changes", ""},
		{"HEAD", "/containers/" + box + "/archive?path=/etc/passwd", ""},
		{"GET", "/containers/" + box + "/archive?path=/etc/passwd", ""},
		{"GET", "/images/docker.io/library/" + image + "/history", ""},
		{"POST", "/containers/" + box + "/start", ""}, // 304

		{"GET", "/v9.99/containers/json", ""},
		{"GET", "/containers/json?filters=nonsense", ""},
		{"GET", "/containers/absent/json", ""},
		{"GET", "/images/absent/json", ""},
		{"GET", "/volumes/absent", ""},
		{"GET", "/networks/absent", ""},
		{"GET", "/plugins/absent/json", ""},
		{"GET", "/services", ""},
		{"HEAD", "/containers/" + box + "/archive?path=/absent", ""},
		{"DELETE", "/containers/absent?force=1", ""},
		{"DELETE", "/containers/" + box, ""},
		{"POST", "/containers/absent/exec", `{"Cmd":["true"]}`},
		{"POST", "/exec/absent/start", `{}`},
		{"POST", "/containers/create", `{"Image":"absent"}`},
		{"POST", "/containers/create?name=" + box, `{"Image":"busybox"}`},
	} {
		want, got := raw.Do(t, c.method, c.path, c.body), user.Do(t, c.method, c.path, c.body)
		for _, reply := range []testbed.Reply{want, got} {
			reply.Header.Del("Date")
			if c.method != "HEAD" {
				reply.Header.Del("Content-Length") // either side may frame a body in chunks
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s %s (-daemon +dockgate):\n%s", c.method, c.path, diff)
		}
	}
}

func TestConcurrentUsersGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := hostOperator(t, gate)
	done := make(chan error)
	const callers = 8
	for range callers {
		go func() {
			var err error
			for n := 0; n < 50 && err == nil; n++ {
				err = askForAbsentVolume(user, testbed.Name("absent"))
			}
			done <- err
		}()
	}
	for range 20 { // streams that are dropped half way must not leave their rest for another caller
		conn, _, _ := sendByHand(t, user, "GET /images/busybox/get", "", "")
		testbed.Check(t, conn.Close())
	}
	for range callers {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
}

func askForAbsentVolume(c *testbed.Client, name string) error {
	response, err := c.HTTP.Get(c.URL("/volumes/" + name))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(body), name) {
		return fmt.Errorf("asked for %s, got %s %.200q (%w)", name, response.Status, body, err)
	}
	return nil
}

func TestAHugeCopyKeepsMemoryFlat(t *testing.T) {
	t.Parallel()
	size := testbed.Huge()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	user := hostOperator(t, gate)
	user.HTTP.Timeout = 5 * testbed.Patience
	archive := user.URL("/containers/" + user.Sleeper(t, "--network", "none") + "/archive")
	before := peakMemoryMiB(t, gate.Process)

	zeros, err := os.Open("/dev/zero")
	testbed.Check(t, err)
	defer zeros.Close()
	var head strings.Builder
	testbed.Check(t, tar.NewWriter(&head).WriteHeader(&tar.Header{Name: "big", Mode: 0o600, Size: size}))
	const tarEnd = 1024
	request, err := http.NewRequest("PUT", archive+"?path=/", io.MultiReader(strings.NewReader(head.String()), io.LimitReader(zeros, size+tarEnd)))
	testbed.Check(t, err)
	response, err := user.HTTP.Do(request)
	testbed.Check(t, err)
	testbed.Check(t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		t.Fatalf("upload: %s", response.Status)
	}

	response, err = user.HTTP.Get(archive + "?path=/big")
	testbed.Check(t, err)
	defer response.Body.Close()
	if n, err := io.Copy(io.Discard, response.Body); err != nil || n != int64(head.Len())+size+tarEnd {
		t.Fatalf("download: %s, %d bytes, %v", response.Status, n, err)
	}
	if grew := peakMemoryMiB(t, gate.Process) - before; grew > testbed.FlatMiB() {
		t.Errorf("the gateway's peak memory grew by %d MiB", grew)
	}
}

func peakMemoryMiB(t *testing.T, p *testbed.Process) (kib int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	testbed.Check(t, err)
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(value, &kib)
	testbed.Check(t, err)
	return kib >> 10
}

package integration

import (
	"archive/tar"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"dockgate/integration/testbed"
)

// writeHugeImage streams an archive whose one layer is all zeros, which is a valid empty tar.
// It is for another platform, so that the containerd store spends no time unpacking it.
func writeHugeImage(w io.Writer, tag string) error {
	zeros, err := os.Open("/dev/zero")
	if err != nil {
		return err
	}
	defer zeros.Close()
	out := tar.NewWriter(w)
	if err := out.WriteHeader(&tar.Header{Name: "layer", Size: testbed.Huge()}); err != nil {
		return err
	}
	hash := digest.SHA256.Digester()
	if _, err := io.CopyBuffer(io.MultiWriter(out, hash.Hash()), io.LimitReader(zeros, testbed.Huge()), make([]byte, 1<<20)); err != nil {
		return err
	}
	for name, text := range map[string]string{
		"config":        fmt.Sprintf(`{"os":"linux","architecture":"s390x","rootfs":{"type":"layers","diff_ids":[%q]}}`, hash.Digest()),
		"manifest.json": `[{"Config":"config","Layers":["layer"],"RepoTags":["` + tag + `"]}]`,
	} {
		if err := out.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))}); err != nil {
			return err
		}
		if _, err := io.WriteString(out, text); err != nil {
			return err
		}
	}
	return out.Close()
}

func TestLoadAndSaveOfAHugeImageKeepMemoryFlat(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: true, Quiet: true})})
	alice := newTenant(t, gate, "alice")
	loadImage(t, alice.Client, "small", "small:1")
	before := peakMemoryMiB(t, gate.Process)

	patient := &http.Client{Transport: alice.HTTP.Transport}
	archive, feed := io.Pipe()
	go func() { feed.CloseWithError(writeHugeImage(feed, "huge:1")) }()
	reply, err := patient.Post(alice.URL("/images/load"), "application/x-tar", archive)
	testbed.Check(t, err)
	defer reply.Body.Close()
	if said, err := io.ReadAll(reply.Body); err != nil || !strings.Contains(string(said), "Loaded image: huge:1") {
		t.Fatalf("load said %s, %v", said, err)
	}
	saved, err := patient.Get(alice.URL("/images/huge:1/get"))
	testbed.Check(t, err)
	defer saved.Body.Close()
	if got, err := io.Copy(io.Discard, saved.Body); err != nil || got < testbed.Huge() || saved.StatusCode != http.StatusOK {
		t.Fatalf("save gave %d bytes, %v", got, err)
	}
	if grew := peakMemoryMiB(t, gate.Process) - before; grew > testbed.FlatMiB() {
		t.Errorf("the gateway grew by %d MiB", grew)
	}
}

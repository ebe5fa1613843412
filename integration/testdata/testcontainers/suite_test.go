// Package suite is an ordinary Testcontainers test that knows nothing of dockgate. It is a module
// of its own to keep that dependency out of dockgate's; integration/fetch.sh builds it.
package suite

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/exec"
	"github.com/testcontainers/testcontainers-go/network"
	"github.com/testcontainers/testcontainers-go/wait"
)

// TestWebServer removes nothing: that is left to the reaper.
func TestWebServer(t *testing.T) {
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	wantPage := func(from io.Reader) {
		t.Helper()
		if text, err := io.ReadAll(from); string(text) != "hello" {
			t.Fatalf("got %q, %v", text, err)
		}
	}
	backend, err := network.New(ctx)
	check(err)
	web, err := testcontainers.Run(ctx, os.Getenv("IMAGE"),
		testcontainers.WithCmd("httpd", "-f", "-p", "8080", "-h", "/tmp"),
		testcontainers.WithExposedPorts("8080/tcp"),
		testcontainers.WithFiles(testcontainers.ContainerFile{Reader: strings.NewReader("hello"), ContainerFilePath: "/tmp/index.html", FileMode: 0o644}),
		testcontainers.WithMounts(testcontainers.VolumeMount("suite-data", "/data")),
		testcontainers.WithWaitStrategy(wait.ForHTTP("/")),
		network.WithNetwork([]string{"web"}, backend),
	)
	check(err)

	address, err := web.Endpoint(ctx, "http")
	check(err)
	reply, err := http.Get(address)
	check(err)
	defer reply.Body.Close()
	wantPage(reply.Body)

	_, output, err := web.Exec(ctx, []string{"wget", "-qO-", "http://web:8080/"}, exec.Multiplexed())
	check(err)
	wantPage(output)
}

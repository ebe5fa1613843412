package integration

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestACertificateThatARestoreForgotCanBeRevoked(t *testing.T) {
	t.Parallel()
	// A host-wide OpenTelemetry setting that the gateway cannot follow stops none of its starts.
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"OTEL_TRACES_EXPORTER=console"}})
	wantAll(t, gate.Log(), "OTEL_TRACES_EXPORTER")
	add := func(name string) *testbed.Client {
		bundle := filepath.Join(t.TempDir(), name)
		gate.Run(t, "user", "add", name, "--role", "none", "--group", "system:masters", "--out", bundle)
		return testbed.NewClient(t, "tcp://"+gate.Addr, bundle)
	}
	shutOut := func(user *testbed.Client) {
		t.Helper()
		if reply := user.Do(t, "GET", "/containers/json", ""); reply.Status != http.StatusUnauthorized {
			t.Errorf("once the command has returned: %v", reply)
		}
	}
	recorded, backup := add("alice"), filepath.Join(t.TempDir(), "backup")
	testbed.Command("cp", "-a", gate.Dir, backup).OK(t)
	secondBundle, forgotten := add("alice"), add("mallory")

	gate.Stop(t)
	testbed.Check(t, os.RemoveAll(gate.Dir))
	testbed.Command("cp", "-a", backup, gate.Dir).OK(t)
	gate.Start(t)
	forgotten.Docker(t, "ps")
	testbed.Eventually(t, "a warning that names the user", func() bool { return strings.Contains(gate.Log(), "user=mallory") })

	gate.Run(t, "user", "revoke", "mallory")
	successor := add("mallory")
	shutOut(forgotten)
	successor.Docker(t, "ps")
	secondBundle.Docker(t, "ps")

	gate.Run(t, "user", "revoke", "alice")
	shutOut(recorded)
	shutOut(secondBundle)

	gate.Stop(t)
	gate.Start(t)
	successor.Docker(t, "ps")
	shutOut(forgotten)
	shutOut(secondBundle)
}

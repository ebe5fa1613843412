package integration

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"dockgate/engine/daemon"
	"dockgate/integration/testbed"
	"dockgate/internal/journal"
	"dockgate/proxy/helper"
)

// newHelperRunner runs the real binary's helpers on the engine, as a gateway would.
func newHelperRunner(t *testing.T, engine *testbed.Engine) *helper.Runner {
	t.Helper()
	transport, err := daemon.Connect("unix://"+engine.Socket, "")
	testbed.Check(t, err)
	runner := helper.NewRunner(transport, journal.New(t.TempDir()), slog.New(slog.NewTextHandler(t.Output(), nil)))
	runner.Binary = testbed.Binary(t)
	return runner
}

func TestCoreHelperFindsConnections(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "container address that a test can reach")
	engine := testbed.SharedEngine(t)
	raw := engine.Raw(t)
	runner := newHelperRunner(t, engine)
	name := raw.Sleeper(t)
	id, address, _ := strings.Cut(raw.Docker(t, "inspect", "-f", "{{.Id}} {{.NetworkSettings.Networks.bridge.IPAddress}}", name), " ")
	connected := func() bool {
		found, err := runner.HasConnections(t.Context(), id)
		testbed.Check(t, err)
		return found
	}

	raw.Docker(t, "exec", "-d", name, "nc", "-ll", "-p", "80", "-e", "cat")
	raw.Docker(t, "exec", "-d", name, "sh", "-c", "until netstat -ltn | grep -q :80; do :; done; sleep 1000 | nc 127.0.0.1 80")
	testbed.Eventually(t, "a connection within the container", func() bool {
		return strings.Contains(raw.Docker(t, "exec", name, "netstat", "-tn"), "ESTABLISHED")
	})
	if connected() {
		t.Error("a listener and a loopback connection counted")
	}
	conn, err := net.Dial("tcp", address+":80")
	testbed.Check(t, err)
	defer conn.Close()
	if !connected() {
		t.Error("a connection from outside did not count")
	}

	raw.Docker(t, "stop", name)
	if _, err := runner.HasConnections(t.Context(), id); err == nil {
		t.Error("a stopped container gave an answer")
	}
	testbed.Eventually(t, "its helpers to go", func() bool {
		return raw.Docker(t, "ps", "-aq", "--filter", "name=dockgate-helper-connections") == ""
	})
}

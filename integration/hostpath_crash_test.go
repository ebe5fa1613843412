package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

func TestACrashAfterAnyCallLeavesNoProbe(t *testing.T) {
	t.Parallel()
	engine, dir := testbed.SharedEngine(t), testbed.Files(t, nil)
	var callsLeft atomic.Int32
	var gateway atomic.Pointer[testbed.Process]
	relay := engine.Relay(t)
	relay.ModifyResponse = func(reply *http.Response) error {
		if strings.Contains(reply.Request.URL.String(), "dockgate-probe-") && callsLeft.Add(-1) == 0 {
			gateway.Load().Kill()
		}
		return nil
	}
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + testbed.ServeUnix(t, relay)})
	user, raw := hostWideEditor(t, gate), engine.Raw(t)
	gate.Run(t, "grant", user.Name, "use", "hostpaths", dir)

	for calls := int32(1); ; calls++ {
		callsLeft.Store(calls)
		gateway.Store(gate.Process)
		result := user.Try(t, "create", "--network", "none", "-v", fmt.Sprint(dir, "/new", calls, ":/x"), testbed.Image)
		if callsLeft.Swap(-1) > 0 { // the create makes fewer calls than that
			if calls == 1 || result.Code != 0 {
				t.Fatalf("with no crash, after %d: %v", calls-1, result)
			}
			raw.Docker(t, "rm", strings.TrimSpace(result.Stdout))
			t.Logf("crashed after each of %d calls", calls-1)
			return
		}
		gate.Process.Kill() // which waits for its end: the client may have heard of it first
		gate.Start(t)
		testbed.Eventually(t, "the probe is removed", func() bool {
			return raw.Docker(t, "ps", "--all", "--quiet", "--filter", "volume="+dir) == ""
		})
	}
}

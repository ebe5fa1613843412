package integration

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/review"
)

// A real engine gives these the same 404 as the gateway and does not log them, so the daemon here
// is one that would obey anything.
func TestCallsWithoutARouteAreNeverForwarded(t *testing.T) {
	t.Parallel()
	var forwarded atomic.Int32
	daemon := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Probe") != "" {
			forwarded.Add(1)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte("{}")) // a failure shows in the reply
	}))
	admin := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + daemon}).Admin(t)

	for _, c := range []struct {
		method, path string
		status       int
		reply        string
		forwarded    int32
	}{
		{"GET", "/version", http.StatusOK, "{}", 1},
		{"GET", "/teleport/a", http.StatusNotFound, "page not found", 0},
		{"PATCH", "/volumes/a", http.StatusNotFound, "page not found", 0},
		{"GET", review.CanIPath + "?verb=list&resource=volumes", http.StatusOK, `"allowed":true`, 0},
		{"POST", review.CanIPath, http.StatusBadRequest, "does not take that method", 0},
	} {
		reply := admin.Do(t, c.method, c.path, "", "X-Probe: 1")
		count := forwarded.Swap(0)
		if reply.Status != c.status || !strings.Contains(reply.Body, c.reply) || count != c.forwarded {
			t.Errorf("%s %s: forwarded %d times, and got %v", c.method, c.path, count, reply)
		}
	}
}

package integration

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// BenchmarkFlood has the times, against a real engine.
func TestAFloodOfListsReachesTheDaemonAFewAtATime(t *testing.T) {
	t.Parallel()
	loops := 16 * max(4, runtime.NumCPU())
	var lists, atOnce atomic.Int64
	daemon := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/images/json") {
			if n := atOnce.Add(1); n > int64(loops/4) {
				t.Errorf("the daemon has %d lists at once", n)
			}
			time.Sleep(20 * time.Millisecond)
			atOnce.Add(-1)
			lists.Add(1)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Api-Version", "1.51")
		_, _ = io.WriteString(w, "[]")
	}))
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + daemon})
	greedy, other := gate.AddUser(t, "greedy"), gate.AddUser(t, "other")
	flooding, stop := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	defer senders.Wait()
	defer stop()
	for range loops {
		senders.Go(func() {
			for flooding.Err() == nil {
				if reply := ask(greedy, "GET", "/images/json", ""); reply.Status != http.StatusOK {
					t.Errorf("the flood was not just delayed: %v", reply)
					return
				}
			}
		})
	}
	testbed.Eventually(t, "the flood to be under way", func() bool { return t.Failed() || lists.Load() > int64(loops) })
	other.Docker(t, "ps")
}

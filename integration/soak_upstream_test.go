package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/atomicwriter"

	"dockgate/integration/testbed"
)

const (
	replyStart   = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
	wholeReply   = replyStart + "Content-Length: 14\r\n\r\n@"
	surplusReply = replyStart + "Content-Length: 14\r\n\r\n\"surplus-data\""
)

// upstreamFaults are replies in which @ is the 14 bytes that the caller asked for.
var upstreamFaults = []struct {
	sent         string
	whole, close bool
}{
	{sent: wholeReply, whole: true},
	{sent: wholeReply + surplusReply, whole: true},
	{sent: wholeReply + "\r\n", whole: true},
	{sent: replyStart + "Transfer-Encoding: chunked\r\n\r\ne\r\n@\r\n0\r\n\r\n" + surplusReply, whole: true},
	{sent: replyStart + "Transfer-Encoding: chunked\r\n\r\ne\r\n@\r\nzz\r\n" + surplusReply},
	{sent: replyStart + "Transfer-Encoding: chunked\r\n\r\ne\r\n@\r\n", close: true},
	{sent: replyStart + "Content-Length: 99\r\n\r\n@", close: true},
	{sent: replyStart + "Content-Length: 14\r\nContent-Length: 3\r\n\r\n@"},
	{sent: "HTTP/1.1 101 UPGRADED\r\nUpgrade: tcp\r\n\r\n" + surplusReply},
	{sent: "HTTP/1.1 100 Continue\r\n\r\n" + wholeReply},
	{sent: "\x00 not HTTP\r\n\r\n" + wholeReply},
	{close: true},
}

func TestSoakOfAnUpstreamThatSendsBrokenAndSurplusBytes(t *testing.T) {
	t.Parallel()
	var writes sync.Map
	var open atomic.Int32
	upstream := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, stream, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		open.Add(1)
		defer open.Add(-1)
		defer conn.Close()
		for ; err == nil; r, err = http.ReadRequest(stream.Reader) {
			var user, round int
			token := r.URL.Query().Get("filters") // a parameter that each of the routes reads
			if _, err := fmt.Sscanf(token, "%d-%d", &user, &round); err != nil {
				return // a call of the gateway's own
			}
			if _, again := writes.LoadOrStore(token, true); again && r.Method == http.MethodPost {
				t.Errorf("the write %s was repeated", token)
			}
			fault := upstreamFaults[round%len(upstreamFaults)]
			if _, err := io.WriteString(conn, strings.ReplaceAll(fault.sent, "@", `"`+token+`"`)); err != nil || fault.close {
				return
			}
		}
	}))
	gauges := newGauges()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + upstream, Env: []string{gauges.setting()}})
	goroutines, descriptors := gauges.read(t, "go_goroutines"), gauges.read(t, "process_open_fds")

	var users sync.WaitGroup
	for user, call := range []string{"GET /volumes", "POST /networks/prune", "GET /networks", "POST /containers/prune"} {
		c := gate.AddUser(t, testbed.Name("user"), "--role", "cluster-admin", "--host-wide")
		method, path, _ := strings.Cut(call, " ")
		users.Go(func() {
			defer c.HTTP.CloseIdleConnections()
			for round := range 10 * len(upstreamFaults) {
				token, fault := fmt.Sprintf("%d-%010d", user, round), upstreamFaults[round%len(upstreamFaults)]
				reply := ask(c, method, path+"?filters="+token, "")
				own, failed := reply.Status == http.StatusOK && reply.Body == `"`+token+`"`, reply.Status == 0 || reply.Status == http.StatusBadGateway
				if fault.whole && !own || !fault.whole && !failed || strings.Contains(reply.Body, "surplus") {
					t.Errorf("%s?filters=%s: the daemon sent %q, and the user got %v", call, token, fault.sent, reply)
				}
			}
		})
	}
	users.Wait()
	gauges.fallsTo(t, "go_goroutines", goroutines+scrape)
	testbed.Eventually(t, "all but pooled connections to close", func() bool { return open.Load() <= 4 })
	gauges.fallsTo(t, "process_open_fds", descriptors+int(open.Load())+scrape)
	if lines := strings.Count(gate.Log(), "request failed"); lines > 150 {
		t.Errorf("the failures took %d lines of the log", lines)
	}
}

func TestSoakOfReloadsDropsNoRequest(t *testing.T) {
	t.Parallel()
	upstream := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			t.Errorf("allowed by mistake: %s", r.URL)
		}
		_, _ = io.WriteString(w, "[]")
	}))
	// A mix of two versions would bind a role that is not there.
	version := func(n int) string {
		return strings.ReplaceAll(rulesFor("reader", "{verbs: [list], resources: [volumes]}"), "-rules", fmt.Sprint("-v", n))
	}
	gauges := newGauges()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + upstream, Env: []string{gauges.setting()}, Policy: map[string]string{"reader.yaml": version(0)}})
	goroutines := gauges.read(t, "go_goroutines")
	reader := gate.AddUser(t, "reader", "--role", "none", "--host-wide")
	gets := func(status int, method, path string, reconnect bool) chore {
		c := gate.User(t, reader.Name)
		return func() bool {
			if reply := ask(c, method, path, ""); reply.Status != status {
				t.Errorf("%s %s: %v", method, path, reply)
			}
			if reconnect {
				c.HTTP.CloseIdleConnections()
			}
			return true
		}
	}
	users := startCrowd(t, time.Millisecond, gets(200, "GET", "/volumes", false), gets(200, "GET", "/volumes", false),
		gets(200, "GET", "/volumes", true), gets(403, "POST", "/volumes/prune", false))
	for n := 1; n <= 12; n++ {
		before := strings.Count(gate.Log(), "reloaded policy")
		testbed.Check(t, atomicwriter.WriteFile(gate.PolicyFile("reader.yaml"), []byte(version(n)), 0o600))
		if n%2 == 0 {
			gate.Process.Signal(t, syscall.SIGHUP)
		}
		gate.Process.Until(t, "reload", func() bool { return strings.Count(gate.Log(), "reloaded policy") > before })
		users.endures(t, "a new policy")
	}
	users.stop()
	gauges.fallsTo(t, "go_goroutines", goroutines+scrape+len(users.members)) // their connections stay open
}

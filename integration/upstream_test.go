package integration

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

func TestCoreDaemonIsUsedAgainAfterARestart(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	user := hostOperator(t, gate)
	user.Docker(t, "volume", "create", "before")

	// The connections that the gateway has pooled are dead now, and the first call is a write.
	engine.Stop(t)
	engine.Start(t)
	if reply := user.Do(t, "POST", "/volumes/create", `{"Name":"after"}`); reply.Status != http.StatusCreated {
		t.Fatalf("first call after the restart: %v", reply)
	}

	engine.Stop(t)
	if reply := user.Do(t, "GET", "/containers/json", ""); reply.Status != http.StatusBadGateway || reply.Header.Get("Content-Type") != "application/json" {
		t.Errorf("daemon down: %v", reply)
	}
	user.Refused(t, "Docker daemon", "volume", "ls")
	gate.Stop(t)
	gate.Start(t) // a gateway may also come up before its daemon
	engine.Start(t)
	if got := user.Docker(t, "volume", "ls", "--quiet"); got != "after\nbefore" {
		t.Errorf("volumes: %q", got)
	}
}

func TestCoreUpstreamOverTLS(t *testing.T) {
	t.Parallel()
	pki := testbed.NewPKI(t)
	engine := testbed.NewEngine(t, testbed.EngineOptions{PKI: pki})
	through := func(certificates string) *testbed.Client {
		return testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "tcp://" + engine.TLSAddr, Env: []string{"DOCKGATE_UPSTREAM_CERT_PATH=" + certificates}}).Admin(t)
	}
	user := through(pki.Client(t, "gateway"))
	user.Command("build", "--tag", "built", "-").WithStdin("FROM busybox\nENV WORD=built\n").OK(t)
	got := user.Command("run", "--rm", "-i", "--network", "none", "built", "sh", "-c", "cat; sleep 0.2; echo $WORD; exit 6").WithStdin("in\n").Run(t)
	if want := (testbed.Result{Stdout: "in\nbuilt\n", Code: 6}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if reply := through(testbed.NewPKI(t).Client(t, "gateway")).Do(t, "GET", "/containers/json", ""); reply.Status != http.StatusBadGateway {
		t.Errorf("a daemon from another CA: %v", reply)
	}
}

// behindScript returns the administrator of a gateway whose daemon answers one pattern as told,
// and describes any container on request.
func behindScript(t *testing.T, pattern string, handler http.HandlerFunc) *testbed.Client {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.51") })
	mux.HandleFunc("GET /info", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	mux.HandleFunc("GET /containers/{name}/json", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"Id":%q,"Name":"/box","Config":{},"HostConfig":{}}`, r.PathValue("name"))
	})
	return testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + testbed.ServeUnix(t, mux)}).Admin(t)
}

func TestLeavingClientFreesItsUpstream(t *testing.T) {
	t.Parallel()
	var open atomic.Int32
	user := behindScript(t, "/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1.51/events" && r.Method != "POST" {
			http.NotFound(w, r) // a call of the gateway's own
			return
		}
		open.Add(1)
		defer open.Add(-1)
		if r.Method == "GET" {
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	})
	for _, target := range []string{"GET /v1.51/events", "POST /containers/box/stop"} { // after the headers, and before
		conn := user.Dial(t)
		_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: docker\r\n\r\n", target)
		testbed.Check(t, err)
		testbed.Eventually(t, target+" to arrive", func() bool { return open.Load() == 1 })
		testbed.Check(t, conn.Close())
		testbed.Eventually(t, target+" to be cancelled", func() bool { return open.Load() == 0 })
	}
}

func TestReplyFlowsWhileTheUploadDoes(t *testing.T) {
	t.Parallel()
	user := behindScript(t, "POST /build", func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintf(w, "{\"stream\":%q}\n", lines.Text())
		}
	})
	conn := user.Dial(t)
	_, err := io.WriteString(conn, "POST /build HTTP/1.1\r\nHost: docker\r\nContent-Type: application/x-tar\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none\n\r\n")
	testbed.Check(t, err)
	response, err := readReplyHead(bufio.NewReader(conn))
	testbed.Check(t, err)
	progress := bufio.NewReader(response.Body)
	for _, step := range []struct{ want, next string }{{"one", "4\r\ntwo\n\r\n"}, {"two", "0\r\n\r\n"}} {
		if line, err := progress.ReadString('\n'); !strings.Contains(line, step.want) {
			t.Fatalf("want %q, got %q, %v", step.want, line, err)
		}
		_, err = io.WriteString(conn, step.next)
		testbed.Check(t, err)
	}
	if rest, err := io.ReadAll(progress); len(rest) > 0 || err != nil {
		t.Errorf("the reply ended with %q, %v", rest, err)
	}
}

func TestBrokenRepliesAreNeitherHiddenNorRepeated(t *testing.T) {
	t.Parallel()
	var writes atomic.Int32
	user := behindScript(t, "/", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == "POST" {
			writes.Add(1)
		} else {
			fmt.Fprint(w, "the first half")
			_ = http.NewResponseController(w).Flush()
		}
		panic(http.ErrAbortHandler)
	})
	user.Do(t, "GET", "/_ping", "") // leaves a connection in the pool
	if reply := user.Do(t, "POST", "/containers/box/kill", ""); reply.Status != http.StatusBadGateway || writes.Load() != 1 {
		t.Errorf("a write that got no answer was sent %d times, and gave %v", writes.Load(), reply)
	}
	_, _, response := sendByHand(t, user, "GET /containers/box/export", "", "")
	if body, err := io.ReadAll(response.Body); err == nil {
		t.Errorf("a stream that broke off looks whole: %s %q", response.Status, body)
	}
}

// If the connections were joined although the daemon had not hijacked its own, the next request would skip every check.
func TestCoreFailedHijackOpensNoTunnel(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := userWithRules(t, gate, "{verbs: [create], resources: [containers/exec, containers/attach]}")
	box := gate.Engine.Raw(t).Sleeper(t, "--network", "none")
	newExec := func() string {
		var exec struct{ ID string }
		user.Do(t, "POST", "/containers/"+box+"/exec", `{"Cmd":["true"]}`).Decode(t, &exec)
		return exec.ID
	}
	for _, c := range []struct {
		target, headers, body string
		status                int
	}{
		{"POST /exec/" + newExec() + "/start", upgradeToTCP, `{"Detach":true}`, 200},
		{"POST /exec/" + newExec() + "/start", "", `{"Detach":true}`, 200},
		{"POST /containers/absent/attach?stream=1", upgradeToTCP, "", 404},
		{"GET /containers/absent/attach/ws?stream=1", "Connection: Upgrade\r\nUpgrade: websocket\r\n", "", 404},
		{"GET /_ping", upgradeToTCP, "", 200},
	} {
		conn, reader, response := sendByHand(t, user, c.target, c.headers, c.body)
		if body, _ := io.ReadAll(response.Body); response.StatusCode != c.status {
			t.Errorf("%s: got %s %s, want %d", c.target, response.Status, body, c.status)
		}
		name := testbed.Name("smuggled")
		_, _ = fmt.Fprintf(conn, "DELETE /volumes/%s HTTP/1.1\r\nHost: docker\r\n\r\n", name)
		testbed.Check(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
		if next, err := readReplyHead(reader); err == nil && next.StatusCode != http.StatusForbidden { // or it hung up
			t.Errorf("after %s (%s), the next request got %s", c.target, response.Status, next.Status)
		}
		gate.Engine.NeverSaw(t, "DELETE", name)
	}
}

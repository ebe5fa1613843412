package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy"
	"dockgate/proxy/audit"
)

// guarded is a gateway whose daemon fails the test if a write reaches it.
func guarded(t *testing.T, env ...string) *testbed.Gateway {
	t.Helper()
	return testbed.NewGateway(t, testbed.GatewayOptions{Env: env, Upstream: "unix://" + testbed.ServeUnix(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			t.Errorf("the daemon received %s", r.URL.Path)
		}
	}))})
}

func TestOversizedAndNestedInputStaysUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	const memoryCap = 400 << 20
	gauges := newGauges()
	gate := guarded(t, gauges.setting())
	user := gate.AddUser(t, "nobody", "--role", "none", "--host-wide")
	mounts := func(n int) string { return `{"HostConfig":{"Mounts":[` + strings.Repeat("{},", n) + `{}]}}` }
	var sending sync.WaitGroup
	for _, c := range []struct {
		name, body, want string
		times            int
	}{
		{"too large", strings.Repeat(" ", 5<<20), "413 .*larger than the limit", 4},
		{"a million mounts", mounts(1 << 20), "400 .*more than 200000 values", 8},
		{"many mounts", mounts(20_000), "400 .*more than the limit of 512 KiB", 4},
		{"nested lists", `{"x":` + strings.Repeat("[", 9000) + strings.Repeat("]", 9000) + "}", "400 .*deeper than 64", 16},
		{"nested objects", strings.Repeat(`{"x":`, 500_000), "400 .*deeper than 64", 4},
		{"a secret that the refusal quotes", `{"Env":["A=` + strings.Repeat("a", 200_000) + `b"],"` + strings.Repeat("a", 400_000) + `":1,"Env":[]}`, "400", 1},
	} {
		for range c.times {
			sending.Go(func() {
				status, text, _ := strings.Cut(c.want, " .*")
				if reply := ask(user, "POST", "/containers/create", c.body); fmt.Sprint(reply.Status) != status || !strings.Contains(reply.Body, text) {
					t.Errorf("%s: got %.200v, want %s", c.name, reply, c.want)
				}
			})
		}
	}
	sending.Wait()

	// Bodies that never end: the gateway takes in only a few of them, and other requests still pass.
	almost := []byte("POST /containers/create HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 4194304\r\n\r\n" + strings.Repeat(" ", 4<<20-1))
	for range 100 {
		conn := user.Dial(t)
		sending.Go(func() {
			_ = conn.SetWriteDeadline(time.Now().Add(2 * time.Second))
			_, _ = conn.Write(almost) // Most time out.
		})
	}
	sending.Wait()
	if reply := ask(user, "POST", "/containers/create", "{}"); reply.Status != http.StatusForbidden {
		t.Errorf("a small body beside them: %v", reply)
	}

	var fields strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&fields, "x%x:\n", i)
	}
	for _, header := range []string{"X: " + strings.Repeat("a", 300<<10) + "\r\n", fields.String()} {
		if _, _, reply := sendByHand(t, user, "GET /_ping", header, ""); reply.StatusCode != http.StatusRequestHeaderFieldsTooLarge {
			t.Errorf("a header of %d bytes: %s", len(header), reply.Status)
		}
	}
	// This is the most that the Go runtime ever held. The process's size would count the race detector's too.
	peak := gauges.read(t, "go_memstats_sys_bytes")
	if t.Logf("the gateway took %d MiB", peak>>20); peak > memoryCap {
		t.Errorf("that is over the cap of %d MiB", memoryCap>>20)
	}
}

func TestFloodsFillNeitherTheGatewayNorItsLogs(t *testing.T) {
	t.Parallel()
	gate := guarded(t)
	noisy, quiet := gate.AddUser(t, "noisy", "--role", "none", "--host-wide"), gate.AddUser(t, "quiet", "--role", "none", "--host-wide")
	sent := 0
	testbed.Eventually(t, "the audit log leaves out a flood's refusals", func() bool {
		for range 200 {
			noisy.Do(t, "GET", "/teleport", "")
		}
		sent += 200
		return strings.Contains(gate.Stdout(), audit.SkippedKey)
	})
	if lines := strings.Count(gate.Stdout(), "\n"); lines >= sent || lines > 4000 {
		t.Errorf("%d refusals took %d lines of the audit log", sent, lines)
	}
	quiet.Do(t, "GET", "/volumes", "")
	awaitEvent(t, gate.Stdout, "another user's refusal", ended("list", "volumes"))

	dial := func() net.Conn {
		conn, err := net.Dial("tcp", gate.Addr)
		testbed.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		testbed.Check(t, conn.SetDeadline(time.Now().Add(proxy.DefaultLimits.Header-time.Second)))
		return conn
	}
	for range 400 {
		conn := dial()
		_, _ = io.WriteString(conn, "\x16\x03\x01\x00\x04\x01\x00\x00\x00") // an empty ClientHello
		_, _ = io.ReadAll(conn)
	}
	if lines := strings.Count(gate.Log(), "TLS handshake failed"); lines == 0 || lines > 150 {
		t.Errorf("400 failed handshakes took %d lines of the log", lines)
	}
	oldest := dial()
	for range proxy.DefaultLimits.Unauthenticated {
		dial()
	}
	if _, err := oldest.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the oldest silent connection did not make room")
	}
	if _, _, reply := sendByHand(t, quiet, "GET /_ping", "", ""); reply.StatusCode != http.StatusOK {
		t.Errorf("a user's new connection: %s", reply.Status)
	}
	if reply := quiet.Do(t, "GET", "/_ping", ""); reply.Status != http.StatusOK {
		t.Errorf("a user who was connected already: %v", reply)
	}
}

func TestSIGTERMLetsAnExecFinish(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	admin, box := gate.Admin(t), gate.Engine.Raw(t).Sleeper(t, "--network", "none")
	var exec struct{ ID string }
	admin.Do(t, "POST", "/containers/"+box+"/exec", `{"Cmd":["head","-n1"],"AttachStdin":true,"AttachStdout":true}`).Decode(t, &exec)
	conn, output, _ := sendByHand(t, admin, "POST /exec/"+exec.ID+"/start", upgradeToTCP, "{}")
	_, _, events := sendByHand(t, admin, "GET /events", "", "")

	gate.Process.Signal(t, syscall.SIGTERM)
	if _, err := io.ReadAll(events.Body); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the event stream did not break off: %v", err)
	}
	admin.Docker(t, "ps")
	_, err := io.WriteString(conn, "last words\n")
	testbed.Check(t, err)
	if got, err := io.ReadAll(output); err != nil || !strings.Contains(string(got), "last words") {
		t.Errorf("the exec gave %q, %v", got, err)
	}
	testbed.Check(t, conn.Close())
	if result := gate.Process.Wait(t); result.Code != 0 {
		t.Errorf("the gateway ended with %v", result)
	}
	awaitEvent(t, gate.Stdout, "the end of the exec", func(e *audit.Event) bool { return e.Stream && e.Stage == audit.ResponseComplete })
}

package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/tls"
)

// rig is a gateway in front of a scripted daemon, with a plain listener for each user.
type rig struct {
	t       *testing.T
	server  *Server
	stop    context.CancelFunc
	stopped chan struct{}
	seen    atomic.Int32  // requests that reached the daemon
	release chan struct{} // ends the daemon's slow calls and streams
}

func newRig(t *testing.T, adjust func(*Limits)) *rig {
	r := &rig{t: t, stopped: make(chan struct{}), release: make(chan struct{})}
	upstream := httptest.NewServer(http.HandlerFunc(r.playDaemon))
	t.Cleanup(upstream.Close)
	dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", upstream.Listener.Addr().String()) }
	gateway := New(&daemon.Transport{Dial: dial}, "system:dockgate", t.TempDir(), slog.New(slog.DiscardHandler))
	adjust(&gateway.Limits)
	dir := filepath.Join(t.TempDir(), "policy")
	err := edit.EnsureDir(dir)
	if err == nil {
		gateway.Policy, err = policy.Open(policy.Options{Dir: dir, LookupUser: "system:dockgate"})
	}
	if err != nil {
		t.Fatal(err)
	}
	r.server = NewServer(gateway)
	var ctx context.Context
	ctx, r.stop = context.WithCancel(t.Context())
	go func() { r.server.Run(ctx); close(r.stopped) }()
	return r
}

func (r *rig) playDaemon(w http.ResponseWriter, in *http.Request) {
	r.seen.Add(1)
	switch filepath.Base(in.URL.Path) {
	case "attach":
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 UPGRADED\r\n\r\n")
		_, _ = io.Copy(conn, conn)
		_ = conn.Close()
	case "logs", "stats":
		w.(http.Flusher).Flush()
		fallthrough
	case "stop", "pause":
		select {
		case <-r.release:
		case <-in.Context().Done():
		}
	}
}

type fixedUser string

func (u fixedUser) Identify(net.Conn) (*tls.Identity, error) {
	return &tls.Identity{User: string(u), Groups: []string{authz.Masters}}, nil
}
func (fixedUser) Valid(*tls.Identity) bool { return true }

// listenAs returns a function that opens connections as user.
func (r *rig) listenAs(user string) func() *peer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.t.Fatal(err)
	}
	go r.server.Serve(listener, fixedUser(user)) //nolint:errcheck // The requests would fail.
	return func() *peer {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			r.t.Fatal(err)
		}
		r.t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		return &peer{conn, bufio.NewReader(conn)}
	}
}

type peer struct {
	net.Conn
	in *bufio.Reader
}

func (p *peer) send(call string, headers ...string) *peer {
	_, _ = fmt.Fprintf(p, "%s HTTP/1.1\r\nHost: x\r\n%s\r\n", call, strings.Join(append(headers, ""), "\r\n"))
	return p
}

// answer is the status, with the body of a refusal, or "closed".
func (p *peer) answer() string {
	reply, err := http.ReadResponse(p.in, nil) //nolint:bodyclose // Closing would read a stream to its end.
	if err != nil {
		return "closed"
	}
	if reply.StatusCode < http.StatusBadRequest {
		return fmt.Sprint(reply.StatusCode)
	}
	return fmt.Sprint(reply.StatusCode, " ", engine.ReadError(reply).Message)
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.HasPrefix(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never came: " + what)
		}
	}
}

const ping = "GET /_ping"

func TestEachUserHasLimitsOfTheirOwn(t *testing.T) {
	for name, c := range map[string]struct {
		adjust func(*Limits)
		call   string
		want   string
	}{
		"connections": {func(l *Limits) { l.Connections = 2 }, ping, "2 open connections"},
		"streams":     {func(l *Limits) { l.Streams = 2 }, "GET /containers/a/logs", "2 open streams"},
		"rate":        {func(l *Limits) { l.Rate, l.Burst = 0, 2 }, ping, "0 requests a second"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.adjust)
			alice, bob := r.listenAs("alice"), r.listenAs("bob")
			first := alice()
			expect(t, "first", first.send(c.call).answer(), "200")
			expect(t, "second", alice().send(c.call).answer(), "200")
			expect(t, "third", alice().send(c.call).answer(), `429 too many requests: User "alice" is at the limit of `+c.want)
			if r.seen.Load() != 2 {
				t.Error("the daemon saw the refused request")
			}
			expect(t, "another user", bob().send(c.call).answer(), "200")
			if _ = first.Close(); name != "rate" {
				eventually(t, "room again", func() bool { return alice().send(c.call).answer() == "200" })
			}
		})
	}
}

func TestAFloodQueuesBehindItself(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.InFlight = 2 })
	alice := r.listenAs("alice")
	var flood []*peer
	for range 10 {
		flood = append(flood, alice().send("POST /containers/a/pause"))
	}
	eventually(t, "two calls in flight", func() bool { return r.seen.Load() == 2 })
	expect(t, "another user", r.listenAs("bob")().send(ping).answer(), "200")
	if r.seen.Load() != 3 {
		t.Errorf("the daemon got %d requests", r.seen.Load())
	}
	close(r.release)
	for _, waiting := range flood {
		expect(t, "a queued request", waiting.answer(), "200")
	}
}

func TestSlowRequestsEndButQuietStreamsDoNot(t *testing.T) {
	t.Parallel()
	const short = 1500 * time.Millisecond // the prompt requests must beat it on a busy machine
	r := newRig(t, func(l *Limits) { l.Header, l.Body, l.Idle = short, short, short })
	alice := r.listenAs("alice")
	stream, hijacked := alice().send("GET /containers/a/logs"), alice().send("POST /containers/a/attach", "Upgrade: tcp")
	slowStop := alice().send("POST /containers/a/stop", "Content-Length: 2")
	_, _ = io.WriteString(slowStop, "{}")
	expect(t, "stream", stream.answer(), "200")
	expect(t, "hijack", hijacked.answer(), "101")

	expect(t, "no header", alice().answer(), "closed")
	expect(t, "no body", alice().send("POST /volumes/create", "Content-Type: application/json", "Content-Length: 2").answer(), "408")

	_, _ = io.WriteString(hijacked, "still here\n")
	echoed, _ := hijacked.in.ReadString('\n')
	expect(t, "hijack after the deadlines", echoed, "still here")
	close(r.release)
	end, _ := stream.in.ReadString('\n')
	expect(t, "the stream's last chunk", end, "0\r\n")
	expect(t, "a slow stop", slowStop.answer(), "200")
}

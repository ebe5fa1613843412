package daemon

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// scripted is a daemon that writes whatever bytes answer gives for the nth request that it reads.
type scripted struct {
	*Client
	requests, connections atomic.Int32
}

func script(t *testing.T, answer func(n int32, conn net.Conn)) *scripted {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	s := &scripted{Client: &Client{Transport: &Transport{Dial: func(context.Context) (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) }}}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.connections.Add(1)
			go func() {
				defer func() { _ = conn.Close() }()
				for in := bufio.NewReader(conn); ; answer(s.requests.Add(1), conn) {
					if _, err := http.ReadRequest(in); err != nil {
						return
					}
				}
			}()
		}
	}()
	return s
}

func say(conn net.Conn, words ...string) {
	var replies string
	for _, word := range words {
		replies += "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n" + word
	}
	_, _ = io.WriteString(conn, replies)
}

func (s *scripted) ask(t *testing.T, method string) string {
	reply, err := s.Do(t.Context(), method, "/", nil, nil)
	if err != nil {
		return "failed"
	}
	defer func() { _ = reply.Body.Close() }()
	data, err := engine.Hold(reply)
	if err != nil {
		return "broke"
	}
	return string(data)
}

func TestAConnectionIsReusedOnlyWhenNothingIsLeftOnIt(t *testing.T) {
	for name, c := range map[string]struct {
		first       func(net.Conn)
		connections int32
	}{
		"clean":              {func(conn net.Conn) { say(conn, "one") }, 1},
		"surplus at once":    {func(conn net.Conn) { say(conn, "one", "bad") }, 2},
		"surplus later":      {func(conn net.Conn) { say(conn, "one"); time.Sleep(20 * time.Millisecond); say(conn, "bad") }, 2},
		"closed by the peer": {func(conn net.Conn) { say(conn, "one"); _ = conn.Close() }, 2},
	} {
		done := make(chan struct{})
		daemon := script(t, func(n int32, conn net.Conn) {
			if n > 1 {
				say(conn, "two")
				return
			}
			c.first(conn)
			close(done)
		})
		first := daemon.ask(t, "GET")
		<-done
		if second := daemon.ask(t, "POST"); first != "one" || second != "two" || daemon.connections.Load() != c.connections {
			t.Errorf("%s: got %s, then %s, over %d connections", name, first, second, daemon.connections.Load())
		}
	}
}

func TestUsersNeverShareAConnection(t *testing.T) {
	daemon := script(t, func(_ int32, conn net.Conn) { say(conn, "{ }") })
	for _, user := range []string{"alice", "bob", "alice", "bob"} {
		ledger := &budget.Ledger{}
		ledger.Open(new(budget.Pool).Account(user))
		if err := daemon.Get(budget.NewContext(t.Context(), ledger), "/", nil, nil); err != nil {
			t.Fatal(err)
		}
	}
	if daemon.connections.Load() != 2 {
		t.Errorf("two users had %d connections", daemon.connections.Load())
	}
}

func TestOnlyReadsAreRepeated(t *testing.T) {
	for method, want := range map[string]string{"GET": "yes", "POST": "failed", "DELETE": "failed"} {
		daemon := script(t, func(n int32, conn net.Conn) {
			if n == 2 {
				_ = conn.Close()
			}
			say(conn, "yes")
		})
		daemon.ask(t, "GET")
		if got := daemon.ask(t, method); got != want || want == "failed" && daemon.requests.Load() != 2 {
			t.Errorf("%s: got %s after %d requests", method, got, daemon.requests.Load())
		}
	}
}

func TestBrokenRepliesAreErrors(t *testing.T) {
	for bytes, want := range map[string]string{
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("a", 2*maxReplyHeader) + "\r\n\r\n": "failed",

		"nonsense\r\n\r\n":                                            "failed",
		"HTTP/1.1 100 Continue\r\n\r\n":                               "failed",
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort":           "broke",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na": "broke",
	} {
		daemon := script(t, func(_ int32, conn net.Conn) {
			_, _ = io.WriteString(conn, bytes)
			_ = conn.Close()
		})
		if got := daemon.ask(t, "GET"); got != want {
			t.Errorf("%.60q: got %s, want %s", bytes, got, want)
		}
	}
}

func TestOnlyARealTakeOverIsAHijack(t *testing.T) {
	const raw = "Content-Type: application/vnd.docker.raw-stream\r\n"
	for head, want := range map[string]bool{
		"101 UPGRADED\r\n" + raw:                              true,
		"200 OK\r\n" + raw:                                    true,
		"200 OK\r\nContent-Length: 0\r\n":                     false,
		"200 OK\r\n" + raw + "Transfer-Encoding: chunked\r\n": false,
		"404 Not Found\r\n" + raw:                             false,
	} {
		daemon := script(t, func(_ int32, conn net.Conn) { _, _ = io.WriteString(conn, "HTTP/1.1 "+head+"\r\n") })
		reply, err := daemon.Transport.RoundTrip(engine.NewHTTP(t.Context(), "POST", &url.URL{Path: "/"}, http.Header{}, nil))
		if err != nil || (Hijacked(reply) != nil) != want {
			t.Fatalf("%q: want hijacked %v, error %v", head, want, err)
		}
		_ = reply.Body.Close()
	}
}

func TestLeavingCancelsTheCall(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	ended := make(chan struct{})
	daemon := script(t, func(_ int32, conn net.Conn) {
		leave()
		_, _ = io.Copy(io.Discard, conn)
		close(ended)
	})
	if err := daemon.Call(ctx, "POST", "/", nil, nil, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-ended
}

func TestNamesCannotSteerALookUp(t *testing.T) {
	daemon := script(t, func(_ int32, conn net.Conn) { say(conn, "{ }") })
	for _, name := range strings.Fields("../info a/logs a//b . ./a") {
		if _, err := daemon.Inspect(t.Context(), engine.Service, name); !engine.IsNotFound(err) || daemon.requests.Load() != 0 {
			t.Errorf("%q: %v, after %d requests", name, err, daemon.requests.Load())
		}
	}
}

func TestACallIsRepeatedIfTheDaemonAsksForThat(t *testing.T) {
	for _, c := range []struct {
		message  string
		failures int32
		want     string
	}{{inconsistent, 2, "one"}, {inconsistent, 3, "failed"}, {"any other failure", 1, "failed"}} {
		daemon := script(t, func(n int32, conn net.Conn) {
			if n > c.failures {
				say(conn, "one")
				return
			}
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 500 Internal Server Error\r\nContent-Length: %d\r\n\r\n%s", len(c.message), c.message)
		})
		if got := daemon.ask(t, "GET"); got != c.want {
			t.Errorf("after %d of %q: %s", c.failures, c.message, got)
		}
	}
}

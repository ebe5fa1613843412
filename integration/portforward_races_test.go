package integration

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// The helper's start lies between the look-up and the connecting, which lets the test act there.
func TestPortForwardSendsNothingToWhoeverTookThePort(t *testing.T) {
	t.Parallel()
	engine := testbed.SharedEngine(t)
	raw := engine.Raw(t)
	port := testbed.Port()
	first := raw.Sleeper(t, "-p", "127.0.0.1:"+port+":80")
	taken := make(chan net.Listener, 1)
	gate := watchedGateway(t, engine, func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/attach") {
			raw.Try(t, "stop", first)
			listener, _ := net.Listen("tcp", "127.0.0.1:"+port)
			taken <- listener
		}
	})

	conn := gate.Admin(t).Dial(t)
	_, err := io.WriteString(conn, "POST /containers/"+first+"/portforward?port=80 HTTP/1.1\r\nHost: docker\r\n\r\nsecret")
	testbed.Check(t, err)
	status := make([]byte, len("HTTP/1.1 409"))
	if _, err := io.ReadFull(conn, status); string(status) != "HTTP/1.1 409" {
		t.Fatalf("got %q, %v", status, err)
	}
	listener := <-taken
	if listener == nil {
		t.Fatal("the port did not come free")
	}
	defer listener.Close()
	accepted, err := listener.Accept()
	testbed.Check(t, err)
	if got, _ := io.ReadAll(accepted); len(got) > 0 {
		t.Errorf("the port's next owner got %q", got)
	}
}

func TestHelperThatNeverStartedIsRemoved(t *testing.T) {
	t.Parallel()
	engine := testbed.SharedEngine(t)
	raw := engine.Raw(t)
	s := newPortServer(t, raw)
	var creates atomic.Int32
	var name atomic.Value
	var gate atomic.Pointer[testbed.Gateway]
	gate.Store(watchedGateway(t, engine, func(r *http.Request) {
		switch {
		case r.URL.Path == "/containers/create":
			name.Store(r.URL.Query().Get("name"))
			creates.Add(1)
		case strings.HasSuffix(r.URL.Path, "/attach") && creates.Load() == 1:
			gate.Load().Process.Kill()
		case strings.HasSuffix(r.URL.Path, "/attach") && creates.Load() == 2: // as a prune on the host would
			raw.Try(t, "rm", name.Load().(string))
		}
	}))
	admin := gate.Load().Admin(t)
	exists := func() bool { return raw.Docker(t, "ps", "-aq", "--filter", "name="+name.Load().(string)) != "" }

	if _, err := tryForward(t, admin, s.name, "80"); err == nil || !exists() {
		t.Fatalf("the gateway was not killed between the create and the start: %v", err)
	}
	gate.Load().Start(t)
	testbed.Eventually(t, "the helper to go", func() bool { return !exists() })
	s.works(t, admin)
	if creates.Load() != 3 {
		t.Errorf("%d helpers were created", creates.Load())
	}
}

func TestPortForwardsCountAgainstTheirUsersMemory(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	greedy := gate.AddUser(t, "greedy", "--role", "edit", "--host-wide")
	s := newPortServer(t, gate.Engine.Raw(t))
	var open []net.Conn
	for len(open) < 1000 {
		conn, err := tryForward(t, greedy, s.name, "80")
		if err != nil {
			if len(open) < 200 || !strings.Contains(err.Error(), "memory") {
				t.Fatalf("after %d forwards: %v", len(open), err)
			}
			break
		}
		accepted, err := s.tcp.Accept()
		testbed.Check(t, err)
		open = append(open, conn)
		defer accepted.Close()
	}
	if len(open) == 1000 {
		t.Fatal("there is no limit")
	}
	t.Logf("%d forwards fit", len(open))
	s.works(t, gate.Admin(t))
}

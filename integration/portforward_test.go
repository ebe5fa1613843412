package integration

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
	"dockgate/proxy/portforward/wire"
)

func tryForward(t *testing.T, user *testbed.Client, container, port string) (wire.Conn, error) {
	t.Helper()
	parsed, err := wire.ParsePort(port)
	testbed.Check(t, err)
	return wire.Open(user.Dial(t), container, parsed)
}

func mustForward(t *testing.T, user *testbed.Client, container, port string) wire.Conn {
	t.Helper()
	conn, err := tryForward(t, user, container, port)
	testbed.Check(t, err)
	return conn
}

func forwardRefused(t *testing.T, user *testbed.Client, container, port string, status int, want string) {
	t.Helper()
	_, err := tryForward(t, user, container, port)
	if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Status != status || !strings.Contains(refusal.Message, want) {
		t.Errorf("forwarding %s of %s: got %#v, want %d and %q", port, container, err, status, want)
	}
}

// portServer is a container whose ports 80/tcp and 53/udp the test itself serves.
type portServer struct {
	name string
	tcp  *net.TCPListener
	udp  *net.UDPConn
}

func newPortServer(t *testing.T, user *testbed.Client) portServer {
	t.Helper()
	return servePorts(t, user, user.Sleeper(t, "-p", "127.0.0.1::80", "-p", "127.0.0.1::53/udp"))
}

func servePorts(t *testing.T, user *testbed.Client, container string) portServer {
	t.Helper()
	s := portServer{name: container}
	user.InContainer(t, container, func() (err error) {
		s.tcp, err = net.ListenTCP("tcp", &net.TCPAddr{Port: 80})
		if err == nil {
			s.udp, err = net.ListenUDP("udp", &net.UDPAddr{Port: 53})
		}
		return err
	})
	t.Cleanup(func() { _ = errors.Join(s.tcp.Close(), s.udp.Close()) })
	return s
}

// connect returns both ends of a new forward.
func (s portServer) connect(t *testing.T, user *testbed.Client) (client, server wire.Conn) {
	t.Helper()
	client = mustForward(t, user, s.name, "80/tcp")
	testbed.Check(t, s.tcp.SetDeadline(time.Now().Add(testbed.Patience)))
	accepted, err := s.tcp.AcceptTCP()
	testbed.Check(t, err)
	t.Cleanup(func() { _ = accepted.Close() })
	testbed.Check(t, accepted.SetDeadline(time.Now().Add(testbed.Patience)))
	return client, accepted
}

// works sends a megabyte each way, one after the other's half-close.
func (s portServer) works(t *testing.T, user *testbed.Client) {
	t.Helper()
	client, server := s.connect(t, user)
	passesWhole(t, client, server)
	passesWhole(t, server, client)
}

// passesWhole sends random bytes and a half-close, which must all arrive.
func passesWhole(t *testing.T, from, to wire.Conn) {
	t.Helper()
	data := make([]byte, 1<<20)
	_, _ = rand.Read(data)
	go func() {
		_, _ = from.Write(data) // a failure shows in what arrives
		_ = from.CloseWrite()
	}()
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("%d of %d bytes arrived: %v", len(got), len(data), err)
	}
}

// echoes sends a datagram to the container and back.
func (s portServer) echoes(t *testing.T, client wire.Conn, datagram []byte) {
	t.Helper()
	buffer := new([wire.MaxDatagram]byte)
	testbed.Check(t, wire.WriteDatagram(client, datagram))
	testbed.Check(t, s.udp.SetDeadline(time.Now().Add(testbed.Patience)))
	n, peer, err := s.udp.ReadFromUDP(buffer[:])
	testbed.Check(t, err)
	_, err = s.udp.WriteToUDP(buffer[:n], peer)
	testbed.Check(t, err)
	if got, err := wire.ReadDatagram(client, buffer); err != nil || !bytes.Equal(got, datagram) {
		t.Fatalf("sent a datagram of %d bytes, and got %d back: %v", len(datagram), len(got), err)
	}
}

// wantEnded fails if the connection stays open.
func wantEnded(t *testing.T, what string, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s stayed open", what)
	}
}

// stall writes until nothing more is taken.
func stall(t *testing.T, conn net.Conn) {
	t.Helper()
	for block := make([]byte, 256<<10); ; {
		testbed.Check(t, conn.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		_, err := conn.Write(block)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		testbed.Check(t, err)
	}
}

func TestCorePortForwardCarriesTCPAndUDP(t *testing.T) {
	t.Parallel()
	onBothPaths(t, carriesTCPAndUDP)
}

var distantGateway testbed.Shared[testbed.Gateway]

// onBothPaths runs a test where the gateway is in the daemon's network, and connects to TCP ports by
// itself, and where it is not, and all data passes through the helper.
func onBothPaths(t *testing.T, test func(*testing.T, *testbed.Gateway)) {
	t.Helper()
	t.Run("direct", func(t *testing.T) { test(t, testbed.SharedGateway(t)) })
	t.Run("through the helper", func(t *testing.T) {
		test(t, distantGateway.Get(t, func(t testing.TB) *testbed.Gateway {
			return testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{})})
		}))
	})
}

func carriesTCPAndUDP(t *testing.T, gate *testbed.Gateway) {
	alice := newTenant(t, gate, "alice").Client
	s := newPortServer(t, alice)

	_, stalled := s.connect(t, alice)
	stall(t, stalled)
	s.works(t, alice)
	client, server := s.connect(t, alice)
	passesWhole(t, server, client) // the container finishes first
	passesWhole(t, client, server)

	client, server = s.connect(t, alice)
	_, err := client.Write([]byte("last words"))
	testbed.Check(t, errors.Join(err, client.Close()))
	if got, err := io.ReadAll(server); string(got) != "last words" {
		t.Errorf("from a client that left at once: %q, %v", got, err)
	}

	client, server = s.connect(t, alice)
	_, err = server.Write([]byte("go away"))
	testbed.Check(t, errors.Join(err, server.Close()))
	if got, err := io.ReadAll(client); string(got) != "go away" {
		t.Errorf("from a container that closed at once: %q, %v", got, err)
	}

	datagrams := mustForward(t, alice, s.name, "53/udp")
	for _, size := range []int{1, 1400, 20_000} {
		s.echoes(t, datagrams, bytes.Repeat([]byte{byte(size)}, size))
	}
	alice.Docker(t, "stop", s.name)
	wantEnded(t, "a UDP forward to a stopped container", datagrams)
}

func TestPortForwardServesAWebServerToAHostWideUser(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := gate.AddUser(t, testbed.Name("ops"), "--role", "edit", "--host-wide")
	for _, publish := range []string{"80", testbed.HostIP + "::80"} {
		web := user.Sleeper(t, "-p", publish)
		user.Docker(t, "exec", web, "sh", "-c", "mkdir /www && echo hello >/www/index.html && httpd -h /www")
		conn := mustForward(t, user, web, "80")
		_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
		testbed.Check(t, err)
		if page, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(page), "\r\n\r\nhello\n") {
			t.Errorf("with -p %s: %q, %v", publish, page, err)
		}
	}
}

func TestPortForwardReachesNothingElse(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	ops := gate.AddUser(t, testbed.Name("ops"), "--role", "edit", "--host-wide")
	viewer := gate.AddUser(t, testbed.Name("ci"), "--role", "view", "--host-wide")
	s := servePorts(t, alice.Client, alice.Sleeper(t, "-p", "127.0.0.1::80", "--expose", "81"))
	id := alice.Docker(t, "inspect", "-f", "{{.Id}}", s.name)
	_, hostPort, _ := strings.Cut(raw.Docker(t, "port", id, "80"), ":")

	for _, name := range []string{s.name, id, alice.prefix + s.name} {
		forwardRefused(t, bob.Client, name, "80", http.StatusNotFound, "No such container")
	}
	forwardRefused(t, viewer, id, "80", http.StatusForbidden, "containers/portforward")
	for _, port := range []string{"81", "80/udp", "53/udp", hostPort} {
		forwardRefused(t, alice.Client, s.name, port, http.StatusConflict, "does not publish")
	}
	for _, query := range []string{"", "?port=0", "?port=80/sctp", "?port=127.0.0.1:80"} {
		if reply := alice.Do(t, "POST", "/containers/"+s.name+"/portforward"+query, ""); reply.Status != http.StatusBadRequest {
			t.Errorf("%q: %v", query, reply)
		}
	}
	forwardRefused(t, alice.Client, alice.Sleeper(t, "--network", "container:"+s.name), "80", http.StatusConflict, "does not publish")
	onHost := raw.Sleeper(t, "--network", "host", "-p", hostPort+":"+hostPort)
	forwardRefused(t, gate.Admin(t), onHost, hostPort, http.StatusConflict, "does not publish")
	forwardRefused(t, ops, raw.Sleeper(t, "--cap-add", "SYS_ADMIN", "-p", "80"), "80", http.StatusForbidden, "SYS_ADMIN")

	s.works(t, alice.Client) // whose connection is the first that the container gets
	alice.Docker(t, "stop", s.name)
	forwardRefused(t, alice.Client, s.name, "80", http.StatusConflict, "is not running")
	gate.Engine.NeverSaw(t, "/portforward")
}

func TestPortForwardEndsOnRevocationAndIsAuditedOnce(t *testing.T) {
	t.Parallel()
	onBothPaths(t, endsOnRevocationAndIsAuditedOnce)
}

func endsOnRevocationAndIsAuditedOnce(t *testing.T, gate *testbed.Gateway) {
	alice := newTenant(t, gate, "alice").Client
	s := newPortServer(t, alice)
	client, server := s.connect(t, alice)
	halfClosed, quiet := s.connect(t, alice)
	passesWhole(t, halfClosed, quiet)
	datagrams := mustForward(t, alice, s.name, "53/udp")
	for range 20 {
		conn, _ := s.connect(t, alice)
		testbed.Check(t, conn.Close())
	}
	t.Cleanup(func() { gate.Engine.Raw(t).Try(t, "rm", "-f", "ns-"+alice.Name+"__"+s.name) })

	gate.Run(t, "user", "revoke", alice.Name)
	for what, conn := range map[string]net.Conn{"the client's end": client, "the container's": server, "UDP": datagrams} {
		wantEnded(t, what, conn)
	}
	wantEnded(t, "a half-closed forward", halfClosed)

	own := func(e *audit.Event) bool {
		return e.User.Username == alice.Name && e.ObjectRef.Subresource == "portforward"
	}
	end := awaitEvent(t, gate.Stdout, "the end of a forward", func(e *audit.Event) bool { return own(e) && e.Stage == audit.ResponseComplete })
	if end.ObjectRef.Name != s.name || end.ResponseStatus.Code != http.StatusSwitchingProtocols || !strings.Contains(end.RequestURI, "%2F") {
		t.Errorf("%+v", end)
	}
	starts := 0
	for e, err := range audit.Read(strings.NewReader(gate.Stdout())) {
		if err == nil && own(e) && e.Stage == audit.RequestReceived {
			starts++
		}
	}
	if starts < 2 || starts > 4 { // one for each port, and again if a minute has passed
		t.Errorf("23 forwards to two ports gave %d starts", starts)
	}
}

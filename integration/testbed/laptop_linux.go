package testbed

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"dockgate/client/connect"
)

// Laptop is a user's machine, with a localhost of its own, on which `dockgate connect` can run.
// Its Client reaches connect's socket. The gateway must listen on [HostIP]; see [NewRemoteGateway].
type Laptop struct {
	*Client
	// Direct is the same user, without connect. Both have one Docker configuration folder.
	Direct *Client

	netns string
}

// NewRemoteGateway starts a gateway that other machines can reach.
func NewRemoteGateway(t testing.TB, options GatewayOptions) *Gateway {
	t.Helper()
	options.Stopped = true
	g := NewGateway(t, options)
	g.Addr = HostIP + ":" + Port()
	g.Env = append(g.Env, "DOCKGATE_LISTEN="+g.Addr)
	g.Run(t, "init", "--host", HostIP)
	g.Start(t)
	return g
}

// NewLaptop returns a machine on which the user has not connected yet, and gives them an [Image] of their own.
// A data race in connect fails the test.
func NewLaptop(t testing.TB, user *Client) *Laptop {
	t.Helper()
	Command(script("busybox.sh"), Image).WithEnv(user.Env()...).OK(t)
	return NewBareLaptop(t, user)
}

// NewBareLaptop is [NewLaptop] with no image. It is for a user who has yet to log in, and for a
// host-wide one, whose image would replace the host's under the other tests.
func NewBareLaptop(t testing.TB, user *Client) *Laptop {
	t.Helper()
	l := &Laptop{Direct: user, Client: NewClient(t, "unix://"+filepath.Join(user.Config, "dockgate", "docker.sock"), "")}
	l.Name = user.Name
	l.Config = user.Config
	l.netns, _ = newMachine(t)
	t.Cleanup(func() {
		l.Dockgate("disconnect").Run(t)
		l.checkLog(t)
	})
	return l
}

func (l *Laptop) checkLog(t testing.TB) {
	t.Helper()
	log, _ := os.ReadFile(filepath.Join(l.Config, "dockgate", "connect.log")) // a connect in the foreground has none
	if crash.Match(log) {
		t.Errorf("dockgate connect:\n%.8000s", log)
	} else if t.Failed() {
		t.Logf("the log of dockgate connect:\n%s", tail(string(log)))
	}
}

// Connect runs `dockgate connect` with the user's variables, and returns what it printed.
func (l *Laptop) Connect(t testing.TB) string {
	t.Helper()
	return l.Dockgate("connect").WithEnv(l.Direct.Env()...).OK(t)
}

// Dockgate prepares a dockgate command on the laptop, with no variable that names a daemon.
func (l *Laptop) Dockgate(args ...string) *Cmd {
	return l.On(Command(binary(), args...).WithEnv("DOCKER_CONFIG=" + l.Config))
}

// On makes a program run on the laptop.
func (l *Laptop) On(cmd *Cmd) *Cmd {
	cmd.Args = append([]string{"--net=/run/netns/" + l.netns, cmd.Path}, cmd.Args...)
	cmd.Path = "nsenter"
	return cmd
}

// Status is what `dockgate status` reports.
func (l *Laptop) Status(t testing.TB) (status connect.Status) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(l.Dockgate("status", "-o", "json").OK(t)), &status))
	return status
}

// Crash ends connect with kill -9.
func (l *Laptop) Crash(t testing.TB) {
	t.Helper()
	pid := l.Status(t).PID
	Check(t, syscall.Kill(pid, syscall.SIGKILL))
	Eventually(t, "connect ends", func() bool { return syscall.Kill(pid, 0) != nil })
	l.checkLog(t)
}

// Unplug takes the laptop's address away, so its connections die without a word. It comes back with another.
func (l *Laptop) Unplug(t testing.TB) (plugIn func()) {
	t.Helper()
	Command("ip", "-n", l.netns, "address", "flush", "dev", "eth0").OK(t)
	return func() { Command("ip", "-n", l.netns, "address", "add", newAddress()+"/24", "dev", "eth0").OK(t) }
}

// Listen takes a TCP port of the laptop's loopback until the test ends.
func (l *Laptop) Listen(t testing.TB, port string) (listener net.Listener) {
	t.Helper()
	Check(t, inNetwork("/run/netns/"+l.netns, func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:"+port)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// DialLocal connects to a port of the laptop's loopback.
func (l *Laptop) DialLocal(network, port string) (conn net.Conn, err error) {
	err = inNetwork("/run/netns/"+l.netns, func() (err error) {
		conn, err = net.Dial(network, "127.0.0.1:"+port)
		return err
	})
	return conn, err
}

// Listening reports whether a TCP port of the laptop's loopback is open.
func (l *Laptop) Listening(port string) bool {
	conn, err := l.DialLocal("tcp", port)
	return err == nil && conn.Close() == nil
}

// Page returns what http://localhost:PORT/ shows on the laptop, or the error.
func (l *Laptop) Page(port string) string {
	dial := func(context.Context, string, string) (net.Conn, error) { return l.DialLocal("tcp", port) }
	browser := &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 10 * time.Second}
	reply, err := browser.Get("http://localhost/")
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	page, _ := io.ReadAll(reply.Body) // a short page fails the comparison
	return string(page)
}

// AwaitPage waits until [Laptop.Page] is want.
func (l *Laptop) AwaitPage(t testing.TB, port, want string) {
	t.Helper()
	if !poll(func() bool { return l.Page(port) == want }) {
		t.Fatalf("localhost:%s shows %q, want %q\n%s", port, l.Page(port), want, l.Dockgate("status").Run(t).Output())
	}
}

package integration

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz/policy"
	"dockgate/engine/daemon"
	"dockgate/integration/testbed"
	"dockgate/proxy"
	"dockgate/tls"
)

// limited serves two users in this process, as the binary's own limits take thousands of clients to reach.
func limited(t *testing.T, lower func(*proxy.Limits)) (greedy, other *testbed.Client) {
	t.Helper()
	const lookupUser = "system:dockgate"
	files := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	files.Run(t, "init")
	greedy, other = files.AddUser(t, "greedy", hostWideAdmin...), files.Admin(t)

	daemon, err := daemon.Connect("unix://"+files.Engine.Socket, "")
	testbed.Check(t, err)
	gateway := proxy.New(daemon, lookupUser, t.TempDir(), slog.New(slog.DiscardHandler))
	lower(&gateway.Limits)
	gateway.Limits.Drain = 0
	gateway.Policy, err = policy.Open(policy.Options{Dir: filepath.Join(files.Dir, "policy"), LookupUser: lookupUser, Daemon: gateway.Lookups})
	testbed.Check(t, err)
	pki, err := tls.Open(tls.Options{Authority: &tls.Authority{Dir: files.Dir}, LookupUser: lookupUser})
	testbed.Check(t, err)
	listener, err := net.Listen("tcp", files.Addr)
	testbed.Check(t, err)

	server := proxy.NewServer(gateway)
	running, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	go server.ServeTLS(listener, pki) //nolint:errcheck // A failure shows in the clients.
	go server.Run(running)
	return greedy, other
}

func TestTheCLIAtTheLimitOfStreams(t *testing.T) {
	t.Parallel()
	greedy, other := limited(t, func(l *proxy.Limits) { l.Streams = 1 })
	box := testbed.SharedEngine(t).Raw(t).Sleeper(t, "--network", "none")
	exec, echo := openEcho(t, greedy, box)
	greedy.Refused(t, `User "greedy" is at the limit of 1 open streams`, "logs", "--follow", box)
	greedy.Refused(t, "unable to upgrade to tcp, received 429", "exec", box, "touch", "/ran")
	other.Docker(t, "exec", box, "test", "!", "-e", "/ran")
	greedy.Docker(t, "ps")
	echo()

	testbed.Check(t, exec.Stdin.Close())
	testbed.Eventually(t, "the stream's place is free", func() bool { return greedy.Try(t, "logs", box).Code == 0 })
}

func TestTheCLIAtTheLimitOfConnections(t *testing.T) {
	t.Parallel()
	greedy, other := limited(t, func(l *proxy.Limits) { l.Connections = 4 })
	var last testbed.Conn
	for range 4 {
		if last = greedy.Dial(t); pingOn(last) != http.StatusOK {
			t.Fatal("a connection within the limit was refused")
		}
	}
	volume := testbed.Name("surplus")
	greedy.Refused(t, `User "greedy" is at the limit of 4 open connections`, "volume", "create", volume)
	testbed.SharedEngine(t).NeverSaw(t, volume)
	other.Docker(t, "version")

	testbed.Check(t, last.Close())
	testbed.Eventually(t, "the connection's place is free", func() bool { return greedy.Try(t, "ps").Code == 0 })
}

func TestTheCLIAtTheLimitOfItsRate(t *testing.T) {
	t.Parallel()
	const burst = 10
	greedy, other := limited(t, func(l *proxy.Limits) { l.Rate, l.Burst = 0, burst }) // no refill, so that speed does not count
	greedy.Docker(t, "ps")
	volume := testbed.Name("surplus")
	greedy.Refused(t, `User "greedy" is at the limit of 0 requests a second`, append([]string{"image", "inspect"}, strings.Fields(strings.Repeat(testbed.Image+" ", burst))...)...)
	greedy.Refused(t, "try again later", "volume", "create", volume)
	testbed.SharedEngine(t).NeverSaw(t, volume)
	other.Docker(t, "ps")
}

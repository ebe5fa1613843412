package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"dockgate/integration/testbed"
)

// heldOpen is a listening socket that the test keeps, as systemd does.
func heldOpen(t *testing.T, network, address string) *os.File {
	t.Helper()
	listener, err := net.Listen(network, address)
	testbed.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	file, err := listener.(interface{ File() (*os.File, error) }).File()
	testbed.Check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// activate starts the gateway with those sockets, as systemd does.
func activate(t *testing.T, gate *testbed.Gateway, sockets ...*os.File) {
	t.Helper()
	serve := testbed.Command("sh", "-c", `LISTEN_PID=$$ exec "$0" serve`, testbed.Binary(t))
	serve.Files = sockets
	gate.Process = serve.WithEnv(gate.Env...).WithEnv(fmt.Sprint("LISTEN_FDS=", len(sockets))).Start(t)
	gate.Process.WaitFor(t, "serving")
}

func TestARestartWithInheritedSocketsRefusesNobody(t *testing.T) {
	t.Parallel()
	local, pinned, metrics := socketDir(t)+"/docker.sock", "127.0.0.1:"+testbed.Port(), "127.0.0.1:"+testbed.Port()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true, Env: []string{
		"DOCKGATE_SOCKET=" + local, "DOCKGATE_PINNED=ci=tcp://" + pinned, "DOCKGATE_METRICS_LISTEN=" + metrics,
	}})
	gate.Run(t, "init")
	user := gate.AddUser(t, "ci", "--role", "edit", "--host-wide")
	gate.Run(t, "user", "add", "unix:root", "--role", "edit", "--host-wide")
	sockets := []*os.File{heldOpen(t, "tcp", metrics), heldOpen(t, "unix", local), heldOpen(t, "tcp", gate.Addr), heldOpen(t, "tcp", pinned)}
	activate(t, gate, sockets...)
	if info, err := os.Stat(local); err != nil || info.Mode().Perm() != 0o666 {
		t.Errorf("the local socket is not open to every account: %v, %v", info, err)
	}

	// Each client loops on a kept-alive connection. Go never repeats a POST, so a lost one shows.
	box := gate.Engine.Raw(t).Sleeper(t, "--network", "none")
	clients := []*testbed.Client{user, gate.Admin(t), testbed.NewClient(t, "unix://"+local, ""), testbed.NewClient(t, "tcp://"+pinned, "")}
	answered := make([]atomic.Int64, len(clients))
	looping, stop := context.WithCancel(t.Context())
	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()
	for i, client := range clients {
		url := strings.Replace(client.URL("/containers/"+box+"/start"), "//docker/", "//localhost/", 1)
		loops.Go(func() {
			for ; looping.Err() == nil; answered[i].Add(1) {
				reply, err := client.HTTP.Post(url, "", nil)
				if err != nil || reply.Body.Close() != nil || reply.StatusCode != http.StatusNotModified {
					t.Errorf("%s: %+v, %v", client.Host, reply, err)
					return
				}
			}
		})
	}
	allAreServed := func() {
		t.Helper()
		for i := range clients {
			before := answered[i].Load()
			testbed.Eventually(t, clients[i].Host+" to be served", func() bool { return t.Failed() || answered[i].Load() > before+3 })
		}
	}

	// The first restart waits for an exec, and serves meanwhile. The second has only short requests.
	exec, echo := openEcho(t, user, box)
	var endless []io.Reader
	for _, path := range []string{"/events", "/containers/" + box + "/logs?follow=1&stdout=1", "/containers/" + box + "/stats"} {
		_, _, stream := sendByHand(t, user, "GET "+path, "", "")
		endless = append(endless, stream.Body)
	}
	gate.Process.Signal(t, syscall.SIGTERM)
	for _, stream := range endless {
		if _, err := io.ReadAll(stream); err == nil || os.IsTimeout(err) {
			t.Errorf("an endless stream did not break off: %v", err)
		}
	}
	allAreServed()
	user.Docker(t, "ps")
	echo()
	testbed.Check(t, exec.Stdin.Close())
	restart := func() {
		t.Helper()
		if result := gate.Process.Wait(t); result.Code != 0 {
			t.Fatalf("the gateway ended with %v", result)
		}
		activate(t, gate, sockets...)
		allAreServed()
	}
	restart()
	if result := exec.Wait(t); result.Code != 0 {
		t.Errorf("the exec ended with %v", result)
	}
	gate.Process.Signal(t, syscall.SIGTERM)
	restart()
	if status, _ := plainGet(t, "http://"+metrics+"/readyz"); status != http.StatusOK {
		t.Errorf("/readyz answers %d", status)
	}
}

func TestTheSettingsDecideWhatAnInheritedSocketIsFor(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	_, port, _ := net.SplitHostPort(gate.Addr)

	// The address was narrowed, and systemd still has the old one.
	activate(t, gate, heldOpen(t, "tcp", ":"+port))
	gate.Admin(t).Docker(t, "version")
	if testbed.Listening("127.0.0.2:"+port) || !strings.Contains(gate.Log(), "systemctl daemon-reload") {
		t.Errorf("the old address is still open, or the log does not say so:\n%s", gate.Log())
	}
	gate.Stop(t)

	// With no address set, the socket is the TLS port, and new bundles name it.
	gate.Addr = "127.0.0.1:" + testbed.Port()
	gate.Env = slices.DeleteFunc(gate.Env, func(setting string) bool { return strings.HasPrefix(setting, "DOCKGATE_LISTEN=") })
	activate(t, gate, heldOpen(t, "tcp", gate.Addr))
	gate.AddUser(t, "alice").Docker(t, "ps")
	_, port, _ = net.SplitHostPort(gate.Addr)
	if script, err := os.ReadFile(filepath.Join(gate.Dir, "users/alice/env.sh")); !strings.Contains(string(script), ":"+port) {
		t.Errorf("the bundle does not have the port %s: %s, %v", port, script, err)
	}
}

func TestThePackagesSocketUnitFollowsTheSettings(t *testing.T) {
	t.Parallel()
	for want, settings := range map[string]string{
		"127.0.0.1:2376":                "#DOCKGATE_LISTEN=:2376\n",
		"443":                           "DOCKGATE_LISTEN=:1\n DOCKGATE_LISTEN = \"0.0.0.0:443\"",
		"[fd00::1]:2376 127.0.0.1:9376": "DOCKGATE_LISTEN=[fd00::1]:2376\nDOCKGATE_METRICS_LISTEN='localhost:9376'\n",
		"/run/dockgate/docker.sock":     "DOCKGATE_LISTEN=docker.test:2376\nDOCKGATE_SOCKET=/run/dockgate/docker.sock\n",
		"1 /run/a.sock 10.0.0.1:2375":   "DOCKGATE_LISTEN=:1\nDOCKGATE_PINNED=a=unix:///run/a.sock, b=tcp://10.0.0.1:2375\n",
		"":                              "DOCKGATE_LISTEN=$(false)\nDOCKGATE_SOCKET=/run/%H.sock\n",
	} {
		dir := testbed.Files(t, map[string]string{"settings": settings})
		testbed.Command(testbed.RepoFile("packaging/generator"), dir).WithEnv("DOCKGATE_SETTINGS=" + dir + "/settings").OK(t)
		unit, err := os.ReadFile(dir + "/dockgate.socket.d/addresses.conf")
		testbed.Check(t, err)
		got := strings.Fields(strings.NewReplacer("[Socket]", "", "ListenStream=", "").Replace(string(unit)))
		if strings.Join(got, " ") != want {
			t.Errorf("%q gave:\n%s", settings, unit)
		}
	}
}

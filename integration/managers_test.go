package integration

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// balance passes each TCP connection to the next backend that accepts it.
func balance(t *testing.T, backends ...string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+testbed.Port())
	testbed.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for lock := 0; ; lock++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			for i := range backends {
				if backend, err := net.Dial("tcp", backends[(lock+i)%len(backends)]); err == nil {
					go pipe(client, backend)
					go pipe(backend, client)
					break
				}
			}
		}
	}()
	return listener.Addr().String()
}

func stackFile(t *testing.T, version, more string) string {
	return testbed.Files(t, map[string]string{"conf": version, "stack.yaml": `
services:
  web:
    image: ` + testbed.Image + `
    command: sleep 1d
    stop_grace_period: 0s
    environment: {VERSION: ` + version + `}
    networks: [` + version + `]
    configs: [` + version + `]
    ` + more + `
networks: {` + version + `: {}}
configs: {` + version + `: {file: conf}}
`}) + "/stack.yaml"
}

func TestTwoGatewaysOnThreeManagers(t *testing.T) {
	t.Parallel()
	pki := testbed.NewPKI(t)
	nodes := testbed.NewSwarm(t, testbed.EngineOptions{PKI: pki}, "manager", "manager", "manager")
	options := testbed.GatewayOptions{
		Upstream: "tcp://" + nodes[0].TLSAddr + ",tcp://" + nodes[1].TLSAddr + ", tcp://" + nodes[2].TLSAddr,
		Env:      []string{"DOCKGATE_UPSTREAM_CERT_PATH=" + pki.Client(t, "gateway")},
	}
	first := testbed.NewGateway(t, options)
	first.AddUser(t, "ci", "--role", "edit", "--host-wide")
	first.AddUser(t, "viewer", "--role", "view", "--host-wide")
	metrics := "127.0.0.1:" + testbed.Port()
	options.Stopped, options.Args = true, []string{"--metrics-listen", metrics}
	second := testbed.NewGateway(t, options)
	testbed.Command("cp", "-a", first.Dir, second.Dir).OK(t)
	second.Start(t)
	if report := second.Run(t, "doctor"); strings.Count(report, "manages Swarm") != 3 {
		t.Errorf("doctor says:\n%s", report)
	}
	address := balance(t, first.Addr, second.Addr)
	ci := testbed.NewClient(t, "tcp://"+address, first.User(t, "ci").CertDir)
	viewer := testbed.NewClient(t, "tcp://"+address, first.User(t, "viewer").CertDir)

	deploy := func(file string) []string {
		return []string{"stack", "deploy", "--detach", "--resolve-image", "never", "--compose-file", file, "shop"}
	}
	exercise := func(version string) {
		viewer.Refused(t, `User "viewer" cannot create`, deploy(stackFile(t, version, ""))...)
		ci.Refused(t, "hostpaths", deploy(stackFile(t, version, "volumes: ['/etc:/host']"))...)
		testbed.Eventually(t, "a deployment", func() bool { // an update may cross one of the Swarm's own
			result := ci.Try(t, deploy(stackFile(t, version, "deploy: {placement: {constraints: [node.labels.runs==web]}}"))...)
			if result.Code != 0 && !strings.Contains(result.Stderr, "out of sequence") {
				t.Fatal(result)
			}
			return result.Code == 0
		})
		testbed.Eventually(t, "a task of "+version, func() bool {
			return strings.Contains(nodes[2].Raw(t).Do(t, "GET", "/containers/json", "").Body, "shop_"+version)
		})
	}
	last := nodes[2].Raw(t)
	last.Docker(t, "node", "update", "--label-add", "runs=web", last.Docker(t, "info", "--format", "{{.Swarm.NodeID}}"))
	exercise("one")
	ci.Docker(t, "volume", "create", "at-primary")

	nodes[0].Kill() // the primary node, and the leader
	first.Process.Kill()
	testbed.Eventually(t, "a new leader", func() bool {
		return strings.Contains(viewer.Try(t, "node", "ls", "--format", "{{.ManagerStatus}}").Stdout, "Unreachable")
	})
	exercise("two")
	if created := len(nodes[1].Saw("POST", "/configs/create")) + len(nodes[2].Saw("POST", "/configs/create")); created != 1 {
		t.Errorf("the second config was created %d times", created)
	}
	ci.Refused(t, "cannot reach its primary node", "volume", "create", "astray")
	ci.Refused(t, "cannot reach its primary node", "create", "--name", "astray", testbed.Image)
	ci.Refused(t, "cannot reach its primary node", "network", "inspect", "bridge")
	ready, err := http.Get("http://" + metrics + "/readyz")
	testbed.Check(t, err)
	testbed.Check(t, ready.Body.Close())
	if ready.StatusCode != http.StatusOK {
		t.Errorf("without its primary node the gateway is not ready: %s", ready.Status)
	}
	second.Command("doctor").Fails(t, "FAIL  daemon        tcp://"+nodes[0].TLSAddr)
	ci.Docker(t, "stack", "rm", "shop")
	for _, node := range nodes[1:] {
		node.NeverSaw(t, "astray")
		node.NeverSaw(t, "at-primary")
	}

	nodes[0].Start(t)
	if reply := ci.Do(t, "GET", "/volumes/at-primary", ""); reply.Status != http.StatusOK {
		t.Errorf("once the primary node is back: %v", reply)
	}
}

package integration

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"dockgate/integration/testbed"
)

// serveText starts a web server whose one page is text, with more flags for `docker run`.
func serveText(t *testing.T, c *testbed.Client, name, text string, flags ...string) testbed.Result {
	t.Helper()
	args := append([]string{"run", "-d", "--name", name, "--stop-timeout", "0"}, flags...)
	t.Cleanup(func() { c.Try(t, "rm", "-f", name) })
	result := c.Try(t, append(args, testbed.Image, "sh", "-c", `mkdir /w; echo "$0" > /w/index.html; exec httpd -f -h /w`, text)...)
	if result.Code != 0 {
		t.Fatal(result)
	}
	return result
}

// wantPage waits until a page at an address of the engine's host is text.
func wantPage(t *testing.T, engine *testbed.Engine, address, text string) {
	t.Helper()
	testbed.Eventually(t, "the page at "+address+" is "+text, func() bool {
		return strings.TrimSpace(engine.Command("busybox", "wget", "-qO-", "http://"+address).Run(t).Stdout) == text
	})
}

func TestCoreEveryNamespaceHasItsOwnPorts(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	number := testbed.Port()
	for _, user := range []tenant{newTenant(t, gate, "alice"), newTenant(t, gate, "bob")} {
		created := serveText(t, user.Client, "web", user.Name, "-p", "80:80", "-p", number+":80", "-p", "53:53/udp")
		if want := "dockgate grant " + user.Name + " use hostports"; strings.Count(created.Stderr, "\n") != 1 || !strings.Contains(created.Stderr, want) {
			t.Errorf("the warning is %q", created.Stderr)
		}
		for range 2 {
			address := user.Docker(t, "port", "web", "80")
			if !strings.HasPrefix(address, "127.0.0.1:") || !strings.Contains(user.Docker(t, "ps", "--format", "{{.Ports}}"), address+"->80/tcp") {
				t.Fatalf("the port is at %q", address)
			}
			wantPage(t, gate.Engine, address, user.Name)
			user.Docker(t, "restart", "web")
		}
		sent := `{{range .HostConfig.PortBindings}}{{range .}}{{.HostIp}}:{{.HostPort}} {{end}}{{end}}`
		wantLines(t, "HostConfig", user.Docker(t, "inspect", "-f", sent, "web"), ":53", ":80", ":"+number)
	}
	if testbed.Listening("127.0.0.1:" + number) {
		t.Errorf("the host's port %s is taken", number)
	}
}

func TestContainersOfOneNamespaceConflictOverAPort(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	serveText(t, alice.Client, "first", "1", "-p", "8000-8001:80-81", "-p", "127.0.0.2:9000:82", "-p", "0.0.0.0:9001:83")
	run := func(port string) []string { return []string{"run", "--rm", "-p", port, testbed.Image, "true"} }
	alice.Refused(t, "Bind for 0.0.0.0:8001 failed: port is already allocated", run("8001:80")...)
	alice.Refused(t, "port is already allocated", run("9000:80")...)
	alice.Refused(t, "port is already allocated", "run", "--rm", "-p", "6000:80", "-p", "6000:81", testbed.Image, "true")
	for _, free := range []string{"8001:80/udp", "127.0.0.3:9000:80", "8001-8005:80", "[::1]:9001:80"} {
		alice.Docker(t, run(free)...)
	}
	alice.Docker(t, "stop", "first")
	alice.Docker(t, run("8001:80")...)

	for i := range 3 {
		alice.Docker(t, "create", "--name", fmt.Sprint("rival", i), "-p", "7000:80", testbed.Image, "sleep", "600")
		defer alice.Docker(t, "rm", "-f", fmt.Sprint("rival", i))
	}
	var starts sync.WaitGroup
	for i := range 3 {
		starts.Go(func() { alice.Do(t, "POST", fmt.Sprintf("/containers/rival%d/start", i), "") })
	}
	starts.Wait()
	if running := alice.Docker(t, "ps", "-q"); len(strings.Fields(running)) != 1 {
		t.Errorf("of three starts at once, these run: %s", running)
	}
}

func TestComposeRecreatesAServiceOnItsPrivatePort(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice := newTenant(t, gate, "alice")
	project := `services:
  web:
    image: "` + testbed.Image + `"
    command: [sh, -c, "mkdir /w; echo ${RELEASE} > /w/index.html; exec httpd -f -h /w"]
    ports: ["80:80"]
    stop_grace_period: 0s
    pull_policy: never
`
	file := filepath.Join(testbed.Files(t, map[string]string{"compose.yaml": project}), "compose.yaml")
	compose := func(release string, args ...string) string {
		command := alice.Command(append([]string{"compose", "-f", file, "-p", "shop"}, args...)...)
		return command.WithEnv("RELEASE=" + release).OK(t)
	}
	defer compose("", "down")
	for _, release := range []string{"one", "two"} {
		compose(release, "up", "-d")
		wantPage(t, gate.Engine, compose(release, "port", "web", "80"), release)
	}
}

func TestHostPortsAreGranted(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	alice := newTenant(t, gate, "alice")
	published := func(flags ...string) string {
		name := testbed.Name("web")
		serveText(t, alice.Client, name, "page", flags...)
		return alice.Docker(t, "port", name, "80")
	}
	wantPrefix := func(want string, flags ...string) {
		t.Helper()
		if got := published(flags...); !strings.HasPrefix(got, want) {
			t.Errorf("%v is published at %q, want %s", flags, got, want)
		}
	}
	wantPrefix("0.0.0.0:", "-p", "80")
	wantPrefix("0.0.0.0:", "-p", "80", "-p", "8080:80")

	number := testbed.Port()
	_, own, _ := net.SplitHostPort(strings.TrimPrefix(alice.Host, "tcp://"))
	gate.Run(t, "grant", alice.Name, "use", "hostports", "20000-29999")
	gate.Run(t, "grant", alice.Name, "use", "hostports", "81")
	gate.WritePolicy(t, "ports.yaml", `kind: ClusterRoleBinding
metadata: {name: system:random-ports}
roleRef: {kind: ClusterRole, name: system:random-ports}
`)
	wantPrefix("0.0.0.0:"+number, "-p", number+":80")
	wantPrefix("127.0.0.1:", "-p", "30000:80")
	wantPrefix("127.0.0.1:", "-p", "80")
	wantPrefix("127.0.0.1:", "-P", "--expose", "80")

	// The command that the changelog gives for publishing as before.
	gate.Run(t, "grant", "--group", "system:authenticated", "use", "hostports")
	wantPrefix("0.0.0.0:30001", "-p", "30001:80")

	name := testbed.Name("refused")
	alice.Refused(t, "low-ports", "create", "--name", name, "-p", "81:80", testbed.Image)
	alice.Refused(t, "dockgate's own", "create", "--name", name, "-p", own+":80", testbed.Image)
	gate.Admin(t).Refused(t, "dockgate's own", "create", "--name", name, "-p", "20000-29999:80", testbed.Image)
	oddly := fmt.Sprintf(`{"Image":%q,"HostConfig":{"PortBindings":{"80/tcp":[{"HostPort":"%s/tcp"}]}}}`, testbed.Image, own)
	if reply := gate.Admin(t).Do(t, "POST", "/containers/create?name="+name, oddly); reply.Status != 400 {
		t.Errorf("the gateway's port in another spelling: %v", reply)
	}
	gate.Engine.NeverSaw(t, "POST", name)
}

func TestNobodyElseReachesAPrivatePort(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	serveText(t, alice.Client, "private", "secret", "-p", "8080:80")
	serveText(t, alice.Client, "public", "open", "-p", "80")
	_, private, _ := net.SplitHostPort(alice.Docker(t, "port", "private", "80"))
	_, public, _ := net.SplitHostPort(strings.Fields(alice.Docker(t, "port", "public", "80"))[0])
	wantPage(t, engine, "127.0.0.1:"+private, "secret")
	wantPage(t, engine, "127.0.0.1:"+public, "open")

	address := alice.Docker(t, "inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", "private")
	router := alice.Docker(t, "inspect", "-f", "{{.NetworkSettings.Networks.bridge.Gateway}}", "private")
	// The others have until two seconds after the public port has answered.
	probe := func(targets ...string) string {
		return "for target in " + strings.Join(targets, " ") + "; do wget -qO- http://$target 2>/dev/null & probes=\"$probes $!\"; done; " +
			"wget -qO- http://" + engine.IP + ":" + public + "; sleep 2; kill $probes 2>/dev/null; wait"
	}
	onHost := []string{engine.IP + ":" + private, engine.IP + ":8080"}
	inside := probe(append(onHost, address+":80", router+":"+private, router+":8080", "127.0.0.1:"+private)...)

	wantLines(t, "another machine", testbed.Command("busybox", "sh", "-c", probe(onHost...)).OK(t), "open")
	wantLines(t, "a container", bob.Docker(t, "run", "--rm", testbed.Image, "sh", "-c", inside), "open")
	context := testbed.Files(t, map[string]string{"Dockerfile": "FROM " + testbed.Image + "\nRUN (" + inside + ") > /seen\n"})
	for _, buildKit := range []string{"0", "1"} {
		bob.Command("build", "-q", "-t", "probe"+buildKit, context).WithEnv("DOCKER_BUILDKIT=" + buildKit).OK(t)
		wantLines(t, "a build step", bob.Docker(t, "run", "--rm", "--network", "none", "probe"+buildKit, "cat", "/seen"), "open")
	}
}

package integration

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

var sharedRemoteGateway testbed.Shared[testbed.Gateway]

// remoteGateway has default settings, and laptops can reach it.
func remoteGateway(t *testing.T) *testbed.Gateway {
	t.Helper()
	testbed.SharedEngine(t)
	gate := sharedRemoteGateway.Get(t, func(t testing.TB) *testbed.Gateway { return testbed.NewRemoteGateway(t, testbed.GatewayOptions{}) })
	gate.CheckLogAfter(t)
	return gate
}

// newLaptop adds a user with no grant. Their containers are removed when the test ends.
func newLaptop(t *testing.T, gate *testbed.Gateway, flags ...string) *testbed.Laptop {
	t.Helper()
	user := gate.AddUser(t, testbed.Name("dev"), flags...)
	t.Cleanup(func() {
		testbed.Command("sh", "-c", "docker ps -aq | xargs -r docker rm -fv").WithEnv(user.Env()...).Run(t)
	})
	return testbed.NewLaptop(t, user)
}

func connectedLaptop(t *testing.T, flags ...string) *testbed.Laptop {
	t.Helper()
	laptop := newLaptop(t, remoteGateway(t), flags...)
	laptop.Connect(t)
	return laptop
}

// byContext prepares a docker command that has only the current context to go by.
func byContext(laptop *testbed.Laptop, args ...string) *testbed.Cmd {
	return laptop.Command(args...).WithEnv("DOCKER_HOST=")
}

// serveSite runs a web server for a local folder.
func serveSite(t *testing.T, laptop *testbed.Laptop, name, dir string, flags ...string) {
	t.Helper()
	args := append([]string{"run", "-d", "--name", name, "--stop-timeout", "0", "-v", dir + ":/site"}, flags...)
	laptop.Docker(t, append(args, testbed.Image, "httpd", "-f", "-h", "/site")...)
}

func saveFile(t *testing.T, path, text string) {
	t.Helper()
	testbed.Check(t, os.WriteFile(path, []byte(text), 0o644))
}

// textOf returns what a file holds, or the error.
func textOf(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

const laptopProject = `
name: shop
services:
  web:
    image: servers
    pull_policy: never
    command: [nginx, -g, "daemon off;"]
    ports: ["80:80"]
    volumes: ["./src:/app", "./nginx.conf:/etc/nginx/nginx.conf:ro"]
  db:
    image: servers
    pull_policy: never
    user: postgres
    environment: {PGDATA: /var/lib/postgresql/data/pg}
    command:
      - sh
      - -ec
      - |
        [ -e $$PGDATA/PG_VERSION ] || initdb --no-sync --auth=password --pwfile=/run/secrets/password
        echo 'host all all all password' >$$PGDATA/pg_hba.conf
        exec postgres -h '*' -k /tmp
    secrets: [password]
    ports: ["5432:5432"]
    volumes: ["./data:/var/lib/postgresql/data"]
secrets:
  password: {file: ./password.txt}
`

const laptopNginx = "user nobody nogroup; pid /tmp/pid; events {} http { server { listen 80; root /app; } }"

func TestTwoUsersRunOneUnchangedProjectOnTheirOwnLocalhost(t *testing.T) {
	t.Parallel()
	servers := testbed.CachePath(t, "servers")
	type developer struct {
		*testbed.Laptop
		dir string
	}
	var both []developer
	var ups []*testbed.Process
	for range 2 {
		laptop := connectedLaptop(t)
		dir := testbed.Files(t, map[string]string{
			"compose.yaml": laptopProject, "nginx.conf": laptopNginx, "src/index.html": laptop.Name, "password.txt": "secret of " + laptop.Name,
		})
		laptop.Docker(t, "import", "--change", "ENV PATH=/bin", servers+"/image.tar", "servers")
		both = append(both, developer{laptop, dir})
		ups = append(ups, byContext(laptop, "compose", "up", "--detach").In(dir).Start(t))
	}
	client := testbed.Files(t, nil)
	testbed.Command("tar", "-xf", servers+"/image.tar").In(client).OK(t)
	psql := func(d developer, password, query string) *testbed.Cmd {
		return d.On(testbed.Command("chroot", client, "/bin/psql", "-h", "127.0.0.1", "-U", "postgres", "-Atc", query)).
			WithEnv("PGPASSWORD=" + password)
	}
	awaitDatabase := func(d developer) {
		t.Helper()
		testbed.Eventually(t, "PostgreSQL answers", func() bool { return psql(d, "secret of "+d.Name, "select").Run(t).Code == 0 })
	}
	for i, d := range both {
		if up := ups[i].Wait(t); up.Code != 0 || strings.Contains(up.Output(), "private") {
			t.Fatalf("compose up: %v", up)
		}
		d.AwaitPage(t, "80", d.Name)
		saveFile(t, d.dir+"/src/index.html", "edited by "+d.Name)
		d.AwaitPage(t, "80", "edited by "+d.Name)

		awaitDatabase(d)
		psql(d, "secret of "+d.Name, "create table orders as select '"+d.Name+"' as owner").OK(t)
		psql(d, "secret of "+both[1-i].Name, "select").Fails(t, "password authentication failed")
		wantText(t, "the ports in docker ps", d.Docker(t, "ps", "--filter", "name=db", "--format", "{{.Ports}}"), "127.0.0.1:5432->5432/tcp")
		d.Refused(t, "Read-only file system", "exec", "shop-web-1", "sh", "-c", "echo >/etc/nginx/nginx.conf")
	}

	// The database is in the user's folder: a copy of it, at a path that the mirror has never seen, starts with the data.
	first := both[0]
	byContext(first.Laptop, "compose", "down").In(first.dir).OK(t)
	if first.Listening("5432") {
		t.Error("the port is still open after compose down")
	}
	moved := testbed.Files(t, nil)
	testbed.Command("cp", "-a", first.dir+"/.", moved).OK(t)
	// The image's entry point does this much for the official image.
	first.Docker(t, "run", "--rm", "--network", "none", "-v", moved+"/data:/data", "servers", "chown", "-R", "postgres", "/data")
	first.Docker(t, "run", "--rm", "--network", "none", "-v", moved+"/data:/data", "servers", "chmod", "700", "/data/pg")
	byContext(first.Laptop, "compose", "up", "--detach", "db").In(moved).OK(t)
	awaitDatabase(first)
	for _, d := range both {
		wantText(t, "the owner of the orders", psql(d, "secret of "+d.Name, "select owner from orders").OK(t), d.Name)
	}
}

func TestConnectWaitsForFilesBothWays(t *testing.T) {
	t.Parallel()
	laptop := connectedLaptop(t)
	dir := testbed.Files(t, map[string]string{"in": "one"})
	bind := []string{"--network", "none", "-v", dir + ":/w"}
	with := func(command string, args ...string) []string {
		return append(append(strings.Fields(command), bind...), args...)
	}

	laptop.Docker(t, with("run --rm", "--user", "1234", testbed.Image, "cp", "/w/in", "/w/out")...)
	wantText(t, "after run", textOf(dir+"/out"), "one")

	laptop.Docker(t, with("create --name tool --init", testbed.Image, "sh", "-c", "trap 'echo bye >/w/last; exit' TERM; sleep 600 & wait")...)
	laptop.Docker(t, "cp", testbed.Files(t, map[string]string{"copied": "two"})+"/copied", "tool:/w")
	wantText(t, "after cp", textOf(dir+"/copied"), "two")
	laptop.Docker(t, "start", "tool")
	saveFile(t, dir+"/in", "three")
	laptop.Docker(t, "exec", "tool", "cp", "/w/in", "/w/out")
	wantText(t, "after exec", textOf(dir+"/out"), "three")
	wantText(t, "the binds in inspect", laptop.Docker(t, "inspect", "--format", "{{.HostConfig.Binds}}", "tool"), "["+dir+":/w]")
	if status := laptop.Dockgate("status").OK(t); !strings.Contains(status, dir) {
		t.Errorf("status lacks the folder:\n%s", status)
	}
	laptop.Docker(t, "stop", "tool")
	wantText(t, "after stop", textOf(dir+"/last"), "bye\n")

	// A folder that has gone with its container is in nobody's way.
	laptop.Docker(t, "rm", "tool")
	testbed.Check(t, os.RemoveAll(dir))
	made := testbed.Files(t, nil) + "/made/by/docker"
	laptop.Docker(t, "run", "--rm", "--network", "none", "-v", made+":/w", testbed.Image, "sh", "-c", "printf four >/w/out")
	wantText(t, "in a folder that was missing", textOf(made+"/out"), "four")

	laptop.Refused(t, "does not exist", "create", "--mount", "type=bind,target=/w,source="+dir, testbed.Image)
	laptop.Refused(t, "cannot share", "create", "-v", "/:/w", testbed.Image)
	laptop.Refused(t, "own state", "create", "-v", laptop.Config+":/w", testbed.Image)
	wantText(t, "the containers that the refusals left", laptop.Docker(t, "ps", "-aq"), "")
}

func TestAStartThroughConnectNoticesADeletedSource(t *testing.T) {
	t.Parallel()
	laptop := connectedLaptop(t)
	dir := testbed.Files(t, map[string]string{"data/old": "old", "settings": "mine"})
	laptop.Docker(t, "run", "--name", "db", "--network", "none", "-v", dir+"/data:/data", "-v", dir+"/settings:/settings:ro",
		testbed.Image, "sh", "-c", "found=$(ls /data); printf %s $found. >/data/found")
	wantText(t, "the first start", textOf(dir+"/data/found"), "old.")

	testbed.Check(t, os.RemoveAll(dir+"/data"))
	laptop.Docker(t, "start", "--attach", "db")
	wantText(t, "a start after the folder was deleted", textOf(dir+"/data/found"), ".")

	testbed.Check(t, os.Remove(dir+"/settings"))
	laptop.Refused(t, "does not exist", "start", "db")
}

func TestConnectUploadsNoPrivateKey(t *testing.T) {
	t.Parallel()
	laptop := newLaptop(t, remoteGateway(t))
	dir := testbed.Files(t, map[string]string{"main.go": "package main"})
	testbed.Command("sh", "-c", `cp -r "$DOCKER_CERT_PATH" bundle`).In(dir).WithEnv(laptop.Direct.Env()...).OK(t)
	laptop.Dockgate("connect").WithEnv(laptop.Direct.Env()...).WithEnv("DOCKER_CERT_PATH=" + dir + "/bundle").OK(t)
	list := []string{"run", "--rm", "--network", "none", "-v", dir + ":/w", testbed.Image, "ls", "/w"}

	laptop.Refused(t, "your private key", list...)
	saveFile(t, dir+"/.dockgateignore", "bundle\n")
	wantText(t, "what the container has", laptop.Docker(t, list...), "main.go")
}

func TestConnectLeavesAHostWideUsersPortsOnTheHost(t *testing.T) {
	t.Parallel()
	laptop := testbed.NewBareLaptop(t, remoteGateway(t).AddUser(t, testbed.Name("ops"), "--role", "edit", "--host-wide"))
	laptop.Connect(t)
	port := testbed.Port()
	name := laptop.Sleeper(t, "-p", port+":80")
	if shown := laptop.Docker(t, "port", name); !strings.Contains(shown, "0.0.0.0:"+port) || laptop.Listening(port) {
		t.Errorf("the port is at %s, and open on the laptop: %v", shown, laptop.Listening(port))
	}
}

func TestConnectPassesStreamsAndErrorsThrough(t *testing.T) {
	t.Parallel()
	laptop := connectedLaptop(t)
	name := laptop.Sleeper(t, "--network", "none")
	input := strings.Repeat("line\n", 200_000)
	result := laptop.Command("exec", "-i", name, "sh", "-c", "wc -l; echo late >&2; exit 3").WithStdin(input).Run(t)
	if result != (testbed.Result{Stdout: "200000\n", Stderr: "late\n", Code: 3}) {
		t.Errorf("exec: %v", result)
	}
	for _, builder := range []string{"DOCKER_BUILDKIT=1", "DOCKER_BUILDKIT=0"} {
		dir := testbed.Files(t, map[string]string{"Dockerfile": "FROM scratch\nCOPY Dockerfile /\nLABEL " + builder})
		laptop.Command("build", "--tag", "app", dir).WithEnv(builder).OK(t)
	}
	for _, request := range []string{"GET /_ping", "GET /containers/none/json", "POST /containers/none/attach", "GET /nothing", "GET /swarm"} {
		method, path, _ := strings.Cut(request, " ")
		got, want := laptop.Do(t, method, path, ""), laptop.Direct.Do(t, method, path, "")
		if got.Status != want.Status || got.Body != want.Body || got.Header.Get("Api-Version") != want.Header.Get("Api-Version") {
			t.Errorf("%s: got %v, want %v", request, got, want)
		}
	}

	// Some clients attach without asking for an upgrade.
	var exec struct{ ID string }
	laptop.Do(t, http.MethodPost, "/containers/"+name+"/exec", `{"Cmd":["echo","plain"],"AttachStdout":true}`).Decode(t, &exec)
	if reply := laptop.Do(t, http.MethodPost, "/exec/"+exec.ID+"/start", "{}"); !strings.HasSuffix(reply.Body, "plain\n") {
		t.Errorf("an exec without an upgrade: %v", reply)
	}
}

func TestConnectKeepsPortsOnLocalhost(t *testing.T) {
	t.Parallel()
	laptop := connectedLaptop(t)
	dir := testbed.Files(t, map[string]string{"index.html": "mine"})
	laptop.Listen(t, "8080")
	serveSite(t, laptop, "web", dir, "-p", "8080:80", "-p", "53:53/udp", "--expose", "81", "-P")
	if !laptop.Listening("28080") {
		t.Fatal("the stand-in for a taken port is not open after the start")
	}
	laptop.AwaitPage(t, "28080", "mine")
	wantText(t, "docker port", laptop.Docker(t, "port", "web", "80"), "127.0.0.1:28080")
	_, random, _ := strings.Cut(laptop.Docker(t, "port", "web", "81"), ":")
	if !laptop.Listening(random) {
		t.Errorf("the port of -P, %s, is not open", random)
	}
	if status := laptop.Dockgate("status").OK(t); !strings.Contains(status, "8080 is taken") {
		t.Errorf("status does not explain the port:\n%s", status)
	}
	if onServer := laptop.Direct.Docker(t, "port", "web"); strings.Contains(onServer, "0.0.0.0") {
		t.Errorf("a port is public on the server:\n%s", onServer)
	}

	var echo net.PacketConn
	remoteGateway(t).Engine.Raw(t).InContainer(t, laptop.Docker(t, "inspect", "--format", "{{.Id}}", "web"), func() (err error) {
		echo, err = net.ListenPacket("udp", ":53")
		return err
	})
	defer echo.Close()
	asker, err := laptop.DialLocal("udp", "53")
	testbed.Check(t, err)
	defer asker.Close()
	deadline := time.Now().Add(testbed.Patience)
	testbed.Check(t, errors.Join(echo.SetDeadline(deadline), asker.SetDeadline(deadline)))
	_, err = io.WriteString(asker, "question")
	testbed.Check(t, err)
	datagram := make([]byte, 100)
	n, from, err := echo.ReadFrom(datagram)
	testbed.Check(t, err)
	_, err = echo.WriteTo(append(datagram[:n], " answered"...), from)
	testbed.Check(t, err)
	n, err = asker.Read(datagram)
	testbed.Check(t, err)
	wantText(t, "over UDP", string(datagram[:n]), "question answered")

	laptop.Docker(t, "stop", "web")
	if laptop.Listening("28080") {
		t.Error("the port is open after a stop")
	}
	laptop.Direct.Docker(t, "start", "web")
	laptop.AwaitPage(t, "28080", "mine")
	laptop.Direct.Docker(t, "kill", "web")
	testbed.Eventually(t, "the port closes", func() bool { return !laptop.Listening("28080") })

	// This server ends when it is told to, and shows how often it has started.
	const counter = "printf + >>/tmp/index.html; httpd -h /tmp; until rm /end; do sleep 0.1; done 2>/dev/null"
	laptop.Docker(t, "run", "-d", "--name", "phoenix", "--restart", "always", "-p", "80:80", testbed.Image, "sh", "-c", counter)
	laptop.AwaitPage(t, "80", "+")
	laptop.Try(t, "exec", "phoenix", "touch", "/end") // the container may end first
	laptop.AwaitPage(t, "80", "++")
	laptop.Refused(t, "already allocated", "run", "-d", "-p", "80:80", testbed.Image, "true")
	if ports := laptop.Status(t).Ports; len(ports) != 1 {
		t.Errorf("after a refused start, the ports are %v", ports)
	}
}

func TestConnectSurvives(t *testing.T) {
	t.Parallel()
	gate := testbed.NewRemoteGateway(t, testbed.GatewayOptions{})
	laptop := newLaptop(t, gate)
	laptop.Connect(t)
	dir := testbed.Files(t, map[string]string{"index.html": "first"})
	serveSite(t, laptop, "web", dir, "-p", "80:80")
	laptop.AwaitPage(t, "80", "first")
	id := laptop.Docker(t, "inspect", "--format", "{{.Id}}", "web")

	// Each interrupts, and returns what ends the interruption.
	for _, outage := range []struct {
		name      string
		interrupt func() func()
	}{
		{"a gateway restart", func() func() {
			gate.Process.Kill()
			laptop.Refused(t, "cannot reach", "ps")
			return func() { gate.Start(t) }
		}},
		{"a sleep that outlasts every connection", func() func() {
			pid := laptop.Status(t).PID
			testbed.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
			gate.Process.Kill()
			gate.Start(t)
			return func() { testbed.Check(t, syscall.Kill(pid, syscall.SIGCONT)) }
		}},
		{"a move to another network", func() func() { return laptop.Unplug(t) }},
		{"a kill -9", func() func() {
			laptop.Crash(t)
			return func() { laptop.Dockgate("connect").OK(t) } // the current context is the dead one's
		}},
	} {
		resume := outage.interrupt()
		saveFile(t, dir+"/index.html", "saved during "+outage.name)
		gate.Engine.Raw(t).Docker(t, "exec", id, "sh", "-c", `printf "$0" >/site/written`, outage.name)
		resume()
		testbed.Eventually(t, "the download after "+outage.name, func() bool { return textOf(dir+"/written") == outage.name })
		laptop.AwaitPage(t, "80", "saved during "+outage.name)
		wantText(t, "after "+outage.name, byContext(laptop, "ps", "--format", "{{.Ports}}").OK(t), "127.0.0.1:80->80/tcp")
	}
}

func TestDisconnectPutsTheContextBack(t *testing.T) {
	t.Parallel()
	laptop := newLaptop(t, remoteGateway(t))
	user := laptop.Direct
	settings := filepath.Join(laptop.Config, "config.json")
	saveFile(t, settings, `{"psFormat": "{{.Names}}"}`)
	endpoint := strings.ReplaceAll("host="+user.Host+",ca=DIR/ca.pem,cert=DIR/cert.pem,key=DIR/key.pem", "DIR", user.CertDir)
	byContext(laptop, "context", "create", "office", "--docker", endpoint).OK(t)
	byContext(laptop, "context", "use", "office").OK(t)
	socket := strings.TrimPrefix(laptop.Host, "unix://")

	for _, crash := range []bool{false, true} {
		laptop.Dockgate("connect").OK(t)
		laptop.Dockgate("connect").OK(t)
		laptop.Dockgate("connect", "--address", "127.0.0.2").Fails(t, "already running")
		wantText(t, "the context", byContext(laptop, "context", "show").OK(t), "dockgate")
		wantText(t, "the socket's mode", testbed.Command("stat", "-c", "%a", socket).OK(t), "600")
		byContext(laptop, "ps").OK(t)
		laptop.Dockgate("can-i", "list", "containers").OK(t)
		if crash {
			laptop.Crash(t)
			laptop.Dockgate("status").Fails(t, "does not answer")
		}
		laptop.Dockgate("disconnect").OK(t)
		wantText(t, "the contexts", byContext(laptop, "context", "ls", "--format", "{{.Name}} {{.Current}}").OK(t), "default false\noffice true")
		if _, err := os.Stat(socket); err == nil || !strings.Contains(textOf(settings), "psFormat") {
			t.Errorf("the socket is left (%v), or a setting is lost:\n%s", err, textOf(settings))
		}
		laptop.Dockgate("status").Fails(t, "not connected")
	}

	laptop.Dockgate("connect").WithEnv("DOCKER_HOST=unix://"+remoteGateway(t).Engine.Socket).Fails(t, "is not a dockgate gateway")
	wantText(t, "the context after a failure", byContext(laptop, "context", "show").OK(t), "office")
}

func TestConnectGivesALocalAccountItsOwnFiles(t *testing.T) {
	t.Parallel()
	const uid = "54377"
	home, account := socketDir(t), testbed.Name("erin")
	gatewayHost, ownHost := "unix://"+socketDir(t)+"/docker.sock", "unix://"+home+"/own.sock"
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_SOCKET=" + strings.TrimPrefix(gatewayHost, "unix://")}})
	testbed.Command("sh", "-euc", `useradd --no-log-init --uid $1 $0; install $2 .; mkdir work; chown -R $1 .`,
		account, uid, gate.Binary).In(home).OK(t)
	gate.Run(t, "user", "add", "unix:"+account)
	gate.Run(t, "grant", "unix:"+account, "use", "hostimages", testbed.Image)
	gate.Run(t, "grant", "unix:"+account, "use", "privileges", "shell-and-containers")

	connect := testbed.Command("setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", home+"/dockgate",
		"connect", "--foreground", "--socket", "own.sock").In(home).WithEnv("HOME="+home, "DOCKER_HOST="+gatewayHost).Start(t)
	connect.WaitFor(t, "Connected to")
	asAccount(t, uid, ownHost, "run", "--rm", "--pull", "never", "--network", "none", "-v", home+"/work:/w",
		testbed.Image, "touch", "/w/out").OK(t)
	wantText(t, "the owner of the output", testbed.Command("stat", "-c", "%u", home+"/work/out").OK(t), uid)
	asAccount(t, "54378", ownHost, "ps").Fails(t, "permission denied")
	if result := connect.Stop(t); result.Code != 0 || strings.Contains(textOf(home+"/.docker/config.json"), "dockgate") {
		t.Errorf("after SIGTERM: %v\n%s", result, textOf(home+"/.docker/config.json"))
	}
}

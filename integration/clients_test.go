package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// mustPrint runs a docker command, split at spaces, whose output must contain want.
func mustPrint(t *testing.T, c *testbed.Client, dir, command, want string) {
	t.Helper()
	if got := c.Command(strings.Fields(command)...).In(dir).Run(t); got.Code != 0 || !strings.Contains(got.Output(), want) {
		t.Fatalf("docker %s: want %q, got %v", command, want, got)
	}
}

func TestCoreEverydayCommandsOfEachCLI(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	versions := []string{testbed.EngineVersion()}
	if versions[0] == "28" {
		versions = append(versions, "29")
	}
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			user, dir := hostOperator(t, gate).WithCLI(t, version), testbed.Files(t, map[string]string{"note": "copied"})
			name := testbed.Name("daily")
			needCgroups := []string{"update", "pause", "unpause", "top"}
			for _, step := range []struct{ command, want string }{
				{"version", "Server"},
				{"info", "Storage Driver"},
				{"network create @", ""},
				{"volume create @", "@"},
				{"run -d --name @-old --stop-timeout 0 -v @:/data -p 127.0.0.1::80 busybox httpd -f -h /data", ""},
				{"rename @-old @", ""},
				{"network connect @ @", ""},
				{"ps --filter name=@", "->80/tcp"},
				{"cp note @:/data/index.html", ""},
				{"run --rm --network @ busybox wget -qO- http://@", "copied"},
				{"cp @:/data/index.html back", ""},
				{"update --cpu-shares 512 @", "@"},
				{"pause @", "@"},
				{"unpause @", "@"},
				{"top @", "httpd"},
				{"diff @", "/data"},
				{"commit -m note @ @:1", ""},
				{"tag @:1 example.com:5000/team/@:2", ""},
				{"inspect example.com:5000/team/@:2", "@:1"},
				{"history @:1", "httpd"},
				{"save -o image.tar @:1", ""},
				{"rmi @:1", "Untagged"}, // the other name stays, as containerd can lose content that is loaded while it is collected
				{"load -i image.tar", "Loaded image: @:1"},
				{"export -o files.tar @", ""},
				{"import files.tar @:3", "sha256:"},
				{"restart @", "@"},
				{"network disconnect @ @", ""},
				{"stop @", "@"},
				{"wait @", "137"},
				{"rm @", "@"},
				{"inspect @", "Subnet"}, // tries a container and an image before the network
				{"network rm @", "@"},
				{"volume rm @", "@"},
				{"rmi @:1 example.com:5000/team/@:2 @:3", "Deleted"},
			} {
				if verb, _, _ := strings.Cut(step.command, " "); gate.Engine.Rootless() && slices.Contains(needCgroups, verb) {
					continue // it has no cgroups
				}
				mustPrint(t, user, dir, strings.ReplaceAll(step.command, "@", name), strings.ReplaceAll(step.want, "@", name))
			}
			if back, err := os.ReadFile(filepath.Join(dir, "back")); string(back) != "copied" {
				t.Errorf("cp brought back %q, %v", back, err)
			}
		})
	}
}

func TestCoreHostWideLoginPushAndPull(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	registry := testbed.NewRegistry(t, map[string]string{"alice": "s3cret"})
	image := registry.Host + "/team/app:1"
	user.Docker(t, "tag", testbed.Image, image)
	user.Refused(t, "no basic auth credentials", "push", image)
	user.Command("login", "-u", "alice", "--password-stdin", registry.Host).WithStdin("wrong").Fails(t, "401")

	registry.Login(t, user, "alice")
	user.Docker(t, "push", image)
	user.Docker(t, "rmi", image)
	if got := user.Try(t, "run", "--rm", "--network", "none", image, "echo", "pulled"); got.Stdout != "pulled\n" || !strings.Contains(got.Stderr, "Digest: sha256:") {
		t.Errorf("run did not pull: %v", got)
	}
	user.Docker(t, "rmi", image)
}

func TestCoreHostWideBuilds(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	for builder, env := range map[string]string{"buildkit": "DOCKER_BUILDKIT=1", "classic": "DOCKER_BUILDKIT=0"} {
		t.Run(builder, func(t *testing.T) {
			tag := testbed.Name("built")
			dir := testbed.Files(t, map[string]string{
				"Dockerfile": "FROM busybox\nARG CODE=0\nCOPY big /\nRUN echo " + tag + " $(wc -c </big) >/result; exit $CODE\n",
				"big":        strings.Repeat("x", 6<<20), // more than any JSON body may be
			})
			user.Command("build", "--network", "none", "--tag", tag, dir).WithEnv(env).OK(t)
			mustPrint(t, user, "", "run --rm --network none "+tag+" cat /result", tag+" 6291456")
			user.Command("build", "--network", "none", "--build-arg", "CODE=23", dir).WithEnv(env).Fails(t, "code: 23")
		})
	}
}

func TestCoreHostWideComposeProject(t *testing.T) {
	t.Parallel()
	user, project := hostOperator(t, testbed.SharedGateway(t)), testbed.Name("shop")
	dir := testbed.Files(t, map[string]string{
		"Dockerfile": "FROM busybox\nCOPY page /www/index.html\n",
		"page":       "from the db\n", // Compose can end before it prints an unfinished line
		"compose.yaml": `
name: ` + project + `
services:
  db: {build: ., command: httpd -f -v -h /www, volumes: ["data:/data"], stop_grace_period: 0s}
  job: {image: busybox, command: "sh -c 'until wget -qO- http://db; do sleep 0.1; done; exit 4'", depends_on: [db], profiles: [job]}
volumes: {data: {}}
`})
	mustPrint(t, user, dir, "compose up --detach --build", project+"-db-1")
	mustPrint(t, user, dir, "compose up --detach --force-recreate", "Recreated")
	mustPrint(t, user, dir, "compose ps", project+"-db-1")
	mustPrint(t, user, dir, "compose exec -T db cat /www/index.html", "from the db")
	for _, command := range []string{"compose run --rm -T job", "compose up --exit-code-from job job"} {
		if got := user.Command(strings.Fields(command)...).In(dir).Run(t); got.Code != 4 || !strings.Contains(got.Stdout, "from the db") {
			t.Errorf("%s: %v", command, got)
		}
	}
	mustPrint(t, user, dir, "compose logs db", "response:200")
	mustPrint(t, user, dir, "compose --profile job down --volumes --rmi local", project+"_data")
	for _, list := range []string{"ps --all", "network ls", "volume ls"} {
		if left := user.Docker(t, append(strings.Fields(list), "--quiet", "--filter", "name="+project)...); left != "" {
			t.Errorf("%s after down: %s", list, left)
		}
	}
}

func TestCoreHostWideDockerPy(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	got := user.Python(`
import io
name = sys.argv[1]
image, _ = client.images.build(fileobj=io.BytesIO(b"FROM busybox\nENV WORD=" + name.encode()), tag=name, nocache=True)
network, volume = client.networks.create(name), client.volumes.create(name)
box = client.containers.run(name, ["sh", "-c", "echo $WORD"], detach=True, network_mode="none")
box.wait()  # Engine 20.10 can drop the last line for a client that is following the log at the exit.
assert b"".join(box.logs(stream=True, follow=True)).strip() == name.encode()
box.remove()
box = client.containers.run(name, "sleep 600", detach=True, network=name, volumes={name: {"bind": "/v"}}, labels={name: "1"})
assert [c.id for c in client.containers.list(filters={"label": name})] == [box.id]
assert tuple(box.exec_run(["sh", "-c", "echo out; echo err >&2; exit 3"], demux=True)) == (3, (b"out\n", b"err\n"))
assert box.put_archive("/v", b"".join(box.get_archive("/etc/passwd")[0]))
assert b"root" in box.exec_run("cat /v/passwd").output
try:
    client.containers.get("absent")
except docker.errors.NotFound as error:
    print(error.explanation)
box.remove(force=True), network.remove(), volume.remove(), client.images.remove(image.id)
`, testbed.Name("py")).OK(t)
	if got != "No such container: absent" {
		t.Errorf("got %q", got)
	}
}

func TestHostWideSystemPrune(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: true})}))
	id := user.Docker(t, "create", "--volume", "/anonymous", testbed.Image)
	mustPrint(t, user, "", "system df --verbose", id[:12])
	mustPrint(t, user, "", "system prune --force --all --volumes", id)
	if left := user.Docker(t, "images", "--quiet") + user.Docker(t, "volume", "ls", "--quiet"); left != "" {
		t.Errorf("left after prune: %s", left)
	}
}

func TestTraefikRoutesAsAViewer(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	viewer := gate.AddUser(t, testbed.Name("traefik"), "--role", "view", "--host-wide")
	address, site := "127.0.0.1:"+testbed.Port(), testbed.Name("site")
	traefik := testbed.Command(testbed.Tool(t, "traefik"), "--entrypoints.web.address="+address, "--global.checknewversion=false",
		"--log.level=debug", "--providers.providersthrottleduration=0", "--providers.docker.exposedbydefault=false",
		"--providers.docker.endpoint="+viewer.Host, "--providers.docker.tls.ca=ca.pem",
		"--providers.docker.tls.cert=cert.pem", "--providers.docker.tls.key=key.pem").In(viewer.CertDir).Start(t)
	traefik.WaitFor(t, "Provider connection established")

	raw := gate.Engine.Raw(t)
	box := raw.Sleeper(t, "--expose", "80", "--label", "traefik.enable=true", "--label", "traefik.http.routers."+site+".rule=Path(`/passwd`)")
	raw.Docker(t, "exec", box, "httpd", "-h", "/etc")
	awaitRoute(t, traefik, raw, "http://"+address+"/passwd", "root:")
}

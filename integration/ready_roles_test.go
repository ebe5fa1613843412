package integration

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// pageHas reports whether a GET of url succeeds and holds text.
func pageHas(url, text string) bool {
	reply, err := http.Get(url)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return err == nil && reply.StatusCode == http.StatusOK && strings.Contains(string(body), text)
}

func wantNoRefusal(t *testing.T, gate *testbed.Gateway, user string) {
	t.Helper()
	for line := range strings.Lines(gate.Stdout()) {
		if strings.Contains(line, `"username":"`+user+`"`) && strings.Contains(line, `/decision":"forbid"`) {
			t.Errorf("refused: %s", line)
		}
	}
}

// awaitRoute waits until a page holds text. Traefik lists the containers before it asks for events,
// and misses a start in between. So the owner of the container makes more events meanwhile.
func awaitRoute(t *testing.T, traefik *testbed.Process, owner *testbed.Client, url, text string) {
	t.Helper()
	traefik.Until(t, "route a request", func() bool {
		owner.Docker(t, runWith("", "true")...)
		return pageHas(url, text)
	})
}

// routeThroughTraefik starts the real Traefik as user, then a container that it can only learn
// of by an event, and waits until a request reaches that container.
func routeThroughTraefik(t *testing.T, gate *testbed.Gateway, user *testbed.Client) {
	t.Helper()
	address, site := "127.0.0.1:"+testbed.Port(), testbed.Name("site")
	traefik := testbed.Command(testbed.Tool(t, "traefik"),
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=DEBUG",
		"--entrypoints.web.address="+address, "--providers.providersthrottleduration=10ms",
		"--providers.docker.endpoint="+user.Host, "--providers.docker.constraints=Label(`site`,`"+site+"`)",
		"--providers.docker.tls.ca="+filepath.Join(user.CertDir, "ca.pem"),
		"--providers.docker.tls.cert="+filepath.Join(user.CertDir, "cert.pem"),
		"--providers.docker.tls.key="+filepath.Join(user.CertDir, "key.pem"),
	).Start(t)
	traefik.Until(t, "its first listing", func() bool { return strings.Count(traefik.Stdout()+traefik.Stderr(), "Configuration received") >= 2 })
	traefik.Until(t, "its stream of events", func() bool {
		return slices.ContainsFunc(strings.Split(gate.Stdout(), "\n"), func(event string) bool {
			return strings.Contains(event, `"username":"`+user.Name+`"`) && strings.Contains(event, "/events")
		})
	})
	raw := gate.Engine.Raw(t)
	raw.Docker(t, "run", "-d", "--name", site, "-l", "site="+site,
		"-l", "traefik.http.routers."+site+".rule=PathPrefix(`/`)", "-l", "traefik.http.services."+site+".loadbalancer.server.port=8080",
		testbed.Image, "sh", "-c", "mkdir /www && echo "+site+" >/www/index.html && exec httpd -f -p 8080 -h /www")
	awaitRoute(t, traefik, raw, "http://"+address+"/", site)
	traefik.Kill()
	raw.Docker(t, "rm", "-f", site)
}

func TestTraefikRoutesUnderItsRoleAndUnderALearnedOne(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_AUDIT_READS=true"}})
	ready := gate.AddUser(t, "ready", "--role", "traefik", "--host-wide")
	routeThroughTraefik(t, gate, ready)
	wantNoRefusal(t, gate, "ready")

	learned := gate.Command("policy", "learn", "--user", "ready", "-").WithStdin(gate.Stdout()).OK(t)
	if strings.Contains(learned, "services") || strings.Contains(learned, "DANGEROUS") {
		t.Errorf("the role holds more than was used:\n%s", learned)
	}
	pupil := gate.AddUser(t, "pupil", "--role", "none")
	gate.WritePolicy(t, "pupil.yaml", strings.ReplaceAll(learned, "ready", "pupil"))
	routeThroughTraefik(t, gate, pupil)
	wantNoRefusal(t, gate, "pupil")
}

func TestPrometheusDiscoversContainersUnderMonitoring(t *testing.T) {
	t.Parallel()
	gate, address := testbed.SharedGateway(t), "127.0.0.1:"+testbed.Port()
	user := gate.AddUser(t, testbed.Name("prometheus"), "--role", "monitoring", "--host-wide")
	target := gate.Engine.Raw(t).Sleeper(t)
	dir := testbed.Files(t, map[string]string{"prometheus.yml": fmt.Sprintf(`scrape_configs:
- job_name: docker
  relabel_configs: [{source_labels: [__meta_docker_container_name], regex: /%s, action: keep}]
  docker_sd_configs:
  - host: https://%s
    refresh_interval: 1s
    tls_config: {ca_file: %s/ca.pem, cert_file: %[3]s/cert.pem, key_file: %[3]s/key.pem}
`, target, gate.Addr, user.CertDir)})
	prometheus := testbed.Command(testbed.Tool(t, "prometheus"), "--web.listen-address="+address).In(dir).Start(t)
	prometheus.Until(t, "the container as a target", func() bool { return pageHas("http://"+address+"/api/v1/targets?state=active", target) })
	wantNoRefusal(t, gate, user.Name)
	user.Refused(t, "containers/logs", "logs", target)
}

// The tools of these roles cannot run here, so the docker CLI makes their calls.
func TestOtherReadyRolesDoTheirJobAndNoMore(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	as := func(t *testing.T, role string) (user *testbed.Client, container string) {
		t.Parallel()
		user = gate.AddUser(t, testbed.Name(role), "--role", role, "--host-wide")
		return user, gate.Engine.Raw(t).Sleeper(t, "--network", "none", "-e", "TOKEN=hunter2")
	}
	t.Run("log-viewer", func(t *testing.T) {
		user, web := as(t, "log-viewer")
		user.Docker(t, "logs", web)
		if strings.Contains(user.Docker(t, "inspect", web), "hunter2") {
			t.Error("saw an environment value")
		}
		user.Refused(t, "containers/archive", "cp", web+":/etc/hostname", "-")
		gate.Engine.NeverSaw(t, web, "archive")
	})
	t.Run("restarter", func(t *testing.T) {
		user, web := as(t, "restarter")
		user.Docker(t, "ps", "--filter", "health=unhealthy")
		user.Docker(t, "restart", "-t", "0", web)
		user.Refused(t, "forbidden", "exec", web, "true")
		user.Refused(t, "cannot delete", "rm", "-f", web)
		user.Refused(t, "cannot create", "create", testbed.Image)
		gate.Engine.NeverSaw(t, "DELETE", web)
	})
	t.Run("updater", func(t *testing.T) {
		user, web := as(t, "updater")
		image := testbed.NewRegistry(t, nil).Seed(t, gate.Engine, testbed.Image, "app:2")
		wantAll(t, user.Docker(t, "inspect", web), "TOKEN=hunter2")
		user.Docker(t, "pull", image)
		user.Docker(t, "stop", "-t", "0", web)
		user.Docker(t, "rename", web, web+"-old")
		user.Docker(t, "create", "--name", web, "--network", "none", image, "sleep", "600")
		user.Docker(t, "start", web)
		user.Docker(t, "rm", web+"-old")
		user.Refused(t, "containers/exec", "exec", web, "true")
	})
	t.Run("ci-runner", func(t *testing.T) {
		user, service := as(t, "ci-runner")
		job := testbed.Name("job")
		user.Docker(t, "network", "create", job)
		user.Docker(t, "volume", "create", job)
		wantAll(t, user.Docker(t, "run", "--rm", "--network", job, "-v", job+":/cache", testbed.Image, "echo", "built"), "built")
		user.Docker(t, "exec", service, "true")
		user.Docker(t, "cp", service+":/etc/hostname", "-")
		user.Docker(t, "volume", "rm", job)
		user.Docker(t, "network", "rm", job)
		user.Refused(t, "privileged", "create", "--privileged", testbed.Image)
		user.Refused(t, "cannot list", "service", "ls")
	})
}

func TestLearningFromRefusalsSetsPrivilegesApart(t *testing.T) {
	t.Parallel()
	gate, name := testbed.SharedGateway(t), testbed.Name("pupil")
	user := gate.AddUser(t, name, "--role", "none")
	job := []string{"create", "--name", name, "--cap-add", "NET_ADMIN", testbed.Image}
	learn := func(flags ...string) {
		manifest := gate.Command(append([]string{"policy", "learn", "--user", name, "-"}, flags...)...).WithStdin(gate.Stdout()).OK(t)
		gate.Command("policy", "reconcile", "-f", "-").WithStdin(manifest).OK(t)
	}
	for round, missing := range []string{`cannot create resource "containers"`, `cannot get resource "images"`, `cannot get resource "networks"`, "NET_ADMIN"} {
		user.Refused(t, missing, job...)
		testbed.Eventually(t, "the refusal's audit event", func() bool { return strings.Count(gate.Stdout(), `"username":"`+name+`"`) > round })
		learn()
	}
	user.Refused(t, "NET_ADMIN", job...)
	gate.Engine.NeverSaw(t, "POST", name)
	learn("--dangerous")
	user.Docker(t, job...)
	gate.Engine.Raw(t).Docker(t, "rm", name)
}

func TestImportedSwitchesRestartButReadNoFiles(t *testing.T) {
	t.Parallel()
	gate, name := testbed.SharedGateway(t), testbed.Name("imported")
	user, web := gate.AddUser(t, name, "--role", "none"), gate.Engine.Raw(t).Sleeper(t, "--network", "none")
	gate.WritePolicy(t, name+".yaml", gate.Command("policy", "import", "--user", name).WithEnv("CONTAINERS=1", "POST=0", "ALLOW_RESTARTS=1").OK(t))
	wantAll(t, user.Docker(t, "ps"), web)
	user.Docker(t, "restart", "-t", "0", web)
	user.Refused(t, "containers/archive", "cp", web+":/etc/hostname", "-")
	user.Refused(t, "cannot list", "images")
	gate.Engine.NeverSaw(t, web, "archive")
}

package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// wantNeverMade leaves out the test's own execs, which carry the refused commands into containers.
func wantNeverMade(t *testing.T, gate *testbed.Gateway, name string) {
	t.Helper()
	for _, request := range gate.Engine.Saw("POST", name) {
		if !strings.Contains(request, `"Cmd":["docker"`) {
			t.Errorf("the daemon received: %s", request)
		}
	}
}

// GitLab Runner gives each container of a job its container_labels and volumes. It removes the
// job's containers, and right after them its volumes.
func TestALabelGivesEachJobOfARunnerASandbox(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	runner := gate.AddUser(t, testbed.Name("runner"), "--role", "ci-runner")
	start := func(name string) job {
		return startJob(t, gate, runner, "--name", name, "-v", socketBind, "-v", name+"-builds:/builds",
			"--label", "dockgate.sandbox=true", "--label", "com.gitlab.gitlab-runner.type=build")
	}
	one, two := start("one"), start("two")
	for _, j := range []job{one, two} {
		wantLines(t, "what a new job sees", j.docker("ps", "-aq").OK(t))
		j.docker("run", "-d", "--name", "db", "--network", "none", "-v", "/builds:/src", "-v", socketBind, cliImage, "sleep", "600").OK(t)
	}
	wantLines(t, "the runner's containers", runner.Docker(t, "ps", "--format", "{{.Names}}"), "one", "two")
	one.docker("exec", "db", "sh", "-c", "echo >/src/made").OK(t)
	runner.Docker(t, "exec", "one", "test", "-f", "/builds/made")
	one.docker("exec", two.id, "true").Fails(t, "No such container")

	// A job's container gets the job's sandbox, also if it asks for none.
	seen := one.docker("run", "--rm", "--name", "nested", "--network", "none", "--label", "dockgate.sandbox=false", "-v", socketBind, cliImage,
		"docker", "ps", "--format", "{{.Names}}").OK(t)
	wantLines(t, "what a job's container sees", seen, "db", "nested")
	one.docker("create", "-v", two.folder(t)+":/other", cliImage, "true").Fails(t, "needs sockets")

	// Some versions label a job's service only under their own prefix. The job chooses its image, and so that one's labels.
	runner.Docker(t, "commit", "--pause=false", "--change", "LABEL dockgate.sandbox=false", "one", "service")
	var service struct{ ID string }
	runner.Do(t, "POST", "/containers/create", `{"Image": "service", "Labels": {"com.gitlab.gitlab-runner.dockgate.sandbox": "true"},
		"HostConfig": {"NetworkMode": "none", "Binds": ["`+socketBind+`"]}}`).Decode(t, &service)
	services := testbed.NewClient(t, "unix://"+job{service.ID, one.raw}.folder(t)+"/docker.sock", "")
	wantLines(t, "what a service sees", services.Docker(t, "ps", "-aq"))
	runner.Docker(t, "rm", service.ID)

	runner.Docker(t, "rm", "-f", "-v", "one")
	runner.Docker(t, "volume", "rm", "one-builds")
	wantLines(t, "the other job's containers", two.docker("ps", "--format", "{{.Names}}").OK(t), "db")

	// The gateway also notices a removal that did not go through it.
	two.raw.Docker(t, "rm", "-f", two.id)
	testbed.Eventually(t, "the sandboxes go", func() bool {
		records, _ := filepath.Glob(filepath.Join(gate.Dir, "sandboxes", runner.Name+".*")) // the pattern is valid
		return records == nil
	})
	wantAbsent(t, "the daemon's containers", two.raw.Docker(t, "ps", "-a", "--format", "{{.Names}}"), runner.Name)
}

func TestALabelKeepsTraefikFromRunningContainers(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	tenant := gate.AddUser(t, testbed.Name("tenant"))
	limited := startJob(t, gate, tenant, "--name", "traefik", "-v", socketBind, "--label", "dockgate.role=traefik")

	// The real Traefik runs beside the container, on that container's socket.
	address, site := "127.0.0.1:"+testbed.Port(), testbed.Name("site")
	traefik := testbed.Command(testbed.Tool(t, "traefik"),
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--entrypoints.web.address="+address,
		"--providers.providersthrottleduration=10ms", "--providers.docker.exposedbydefault=false",
		"--providers.docker.endpoint=unix://"+limited.folder(t)+"/docker.sock").Start(t)
	tenant.Docker(t, "run", "-d", "--name", "web", "-l", "traefik.enable=true", "-l", "traefik.http.routers.web.rule=PathPrefix(`/`)",
		"-l", "traefik.http.services.web.loadbalancer.server.port=8080",
		testbed.Image, "sh", "-c", "mkdir /www && echo "+site+" >/www/index.html && exec httpd -f -p 8080 -h /www")
	t.Cleanup(func() { tenant.Try(t, "rm", "-f", "web") })
	awaitRoute(t, traefik, tenant, "http://"+address+"/", site)
	wantNoRefusal(t, gate, tenant.Name)

	refused := testbed.Name("refused")
	limited.docker("run", "--name", refused, testbed.Image).Fails(t, `limited to the role "traefik"`)
	limited.docker("exec", "web", "touch", refused).Fails(t, `limited to the role "traefik"`)
	// A container that takes its mounts takes its limit too.
	startJob(t, gate, tenant, "--volumes-from", "traefik").docker("volume", "create", refused).Fails(t, `limited to the role "traefik"`)
	wantNeverMade(t, gate, refused)
}

func TestASocketLabelOnlyTakesRightsAway(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	alice, refused := gate.AddUser(t, testbed.Name("alice")), testbed.Name("refused")
	create := func(c *testbed.Client, image, labels string) testbed.Reply {
		return c.Do(t, "POST", "/containers/create?name="+refused,
			fmt.Sprintf(`{"Image": %q, "Cmd": ["true"], "Labels": {%s}, "HostConfig": {"Binds": [%q]}}`, image, labels, socketBind))
	}
	for labels, message := range map[string]string{
		`"dockgate.role": "treafik"`:  `did you mean \"traefik\"`,
		`"dockgate.role": ""`:         "there is no role",
		`"dockgate.sandbox": "yes"`:   "must be true or false",
		`"dockgate.sandbox": ""`:      "must be true or false",
		`"dockgate.sandbx": "true"`:   `did you mean \"dockgate.sandbox\"`,
		`"Dockgate.Role": "view"`:     "unknown label",
		`"dockgate-role": "view"`:     "unknown label",
		`"dockgate.socket.role": "x"`: "unknown label",
	} {
		wantReply(t, create(alice, cliImage, labels), http.StatusBadRequest, message)
	}
	wantReply(t, create(gate.Admin(t), cliImage, `"dockgate.sandbox": "true"`), http.StatusForbidden, "acts host-wide")

	// What is made through a limited socket is limited, and what has a wider socket is closed to it.
	gate.Run(t, "grant", alice.Name, "use", "capabilities", "NET_ADMIN")
	wide := startJob(t, gate, alice, "--name", "wide", "-v", socketBind)
	limited := startJob(t, gate, alice, "-v", socketBind, "--label", "dockgate.role=edit")
	limited.docker("run", "--rm", "--network", "none", "-v", socketBind, "--label", "dockgate.role=cluster-admin", cliImage,
		"docker", "create", "--name", refused, "--cap-add", "NET_ADMIN", cliImage, "true").Fails(t, `limited to the role "edit"`)
	limited.docker("exec", "wide", "touch", refused).Fails(t, "needs sockets")
	limited.docker("create", "--name", refused, "--volumes-from", "wide", cliImage, "true").Fails(t, "needs sockets")
	wide.docker("exec", limited.id, "test", "-d", "/").OK(t)

	// Whoever may mount the daemon's own socket gets the limited one too, also by an image's label.
	admin, image := gate.Admin(t), testbed.Name("viewer")
	admin.Docker(t, "commit", "--change", "LABEL dockgate.role=view", wide.id, image)
	viewer := job{raw: admin, id: admin.Docker(t, "run", "-d", "--network", "none", "-v", socketBind, image, "sleep", "600")}
	t.Cleanup(func() { admin.Try(t, "rm", "-f", viewer.id) })
	viewer.docker("ps").OK(t)
	viewer.docker("volume", "create", refused).Fails(t, `limited to the role "view"`)
	wantNeverMade(t, gate, refused)
}

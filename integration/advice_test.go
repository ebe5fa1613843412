package integration

import (
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// firstCommand is the arguments of the first dockgate command in a refusal.
func firstCommand(t *testing.T, refusal testbed.Result) []string {
	t.Helper()
	found := regexp.MustCompile(`dockgate ((grant|user) .*)`).FindStringSubmatch(refusal.Output())
	if found == nil {
		t.Fatalf("no command in %v", refusal)
	}
	return strings.Fields(found[1])
}

func TestAnUnknownAccountIsAdvisedANamespace(t *testing.T) {
	t.Parallel()
	path := socketDir(t) + "/docker.sock"
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_SOCKET=" + path}})
	account := testbed.NewClient(t, "unix://"+path, "")
	refusal := account.Refused(t, "dockgate user add unix:root", "ps")
	if strings.Contains(refusal.Output(), "--host-wide") {
		t.Errorf("%v", refusal)
	}
	gate.Run(t, firstCommand(t, refusal)...)
	gate.Engine.Raw(t).Sleeper(t, "--network", "none")
	if seen := account.Docker(t, "ps", "--quiet"); seen != "" {
		t.Errorf("the account sees %s", seen)
	}

	viewer := gate.AddUser(t, "viewer", "--role", "view", "--host-wide")
	viewer.Refused(t, "can lead to root on the host", "create", testbed.Image)
	dockgateAs(t, viewer, "can-i", "use", "privileges/privileged").Fails(t, "root on the host")
}

func TestTheFirstAdviceForABindIsReadOnly(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, dir := newTenant(t, gate, "alice"), testbed.Files(t, map[string]string{"note": "the server's"})
	gate.Run(t, firstCommand(t, user.Refused(t, "read on the server", runWith("-v "+dir+":/x", "true")...))...)
	user.Refused(t, "You may already read", runWith("-v "+dir+":/x", "true")...)
	user.Docker(t, runWith("-v "+dir+":/x:ro", "cat /x/note")...)
}

func TestTheAdviceForBuildxWorksUnderAContext(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := newTenant(t, gate, "alice")
	shell := func(script string) *testbed.Cmd {
		return testbed.Command("sh", "-euc", "unset DOCKER_HOST DOCKER_TLS_VERIFY DOCKER_CERT_PATH; "+script).WithEnv(user.Env()...)
	}
	user.Docker(t, "context", "import", "gate", user.CertDir+"/context.tar")
	registry := testbed.NewRegistry(t, nil)
	image := registry.Seed(t, gate.Engine, testbed.Image, testbed.Name("builder")+":1")
	shell("docker context use gate; docker buildx create --use --driver-opt image=" + image).OK(t)
	build := "docker buildx build --quiet " + testbed.Files(t, map[string]string{"Dockerfile": "FROM scratch\nCOPY Dockerfile /"})

	const advice = `docker buildx use "$(docker context show)"`
	shell(build).Fails(t, advice)
	shell(advice + "; " + build).OK(t)
}

func TestEnvScriptKeepsTheReaperUnprivileged(t *testing.T) {
	t.Parallel()
	user := testbed.SharedGateway(t).AddUser(t, testbed.Name("alice"))
	got := testbed.Command("sh", "-euc", ". ./env.sh; printenv TESTCONTAINERS_RYUK_CONTAINER_PRIVILEGED").In(user.CertDir).OK(t)
	if got != "false" {
		t.Errorf("the variable is %q", got)
	}
}

package integration

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

const helperImages = "dockgate.invalid/helper.image"

func helpersOn(t *testing.T, raw *testbed.Client) []string {
	t.Helper()
	return strings.Fields(raw.Docker(t, "ps", "--all", "--no-trunc", "--quiet", "--filter", "name=^dockgate-helper-"))
}

func onlyHelper(t *testing.T, raw *testbed.Client) string {
	t.Helper()
	var ids []string
	testbed.Eventually(t, "there to be one helper for forwards", func() bool {
		ids = strings.Fields(raw.Docker(t, "ps", "--all", "--no-trunc", "--quiet", "--filter", "name=^dockgate-helper-portforward"))
		return len(ids) == 1
	})
	return ids[0]
}

func awaitNoHelper(t *testing.T, raw *testbed.Client) {
	t.Helper()
	testbed.Eventually(t, "the helper to go", func() bool { return len(helpersOn(t, raw)) == 0 })
}

func TestCoreHelperComesAndGoesOverTCP(t *testing.T) {
	t.Parallel()
	pki := testbed.NewPKI(t)
	engine := testbed.NewEngine(t, testbed.EngineOptions{PKI: pki})
	raw := engine.Raw(t)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{
		Upstream: "tcp://" + engine.TLSAddr, Env: []string{"DOCKGATE_UPSTREAM_CERT_PATH=" + pki.Client(t, "gateway")},
	})
	admin := gate.Admin(t)
	s := newPortServer(t, admin)
	imports := func() int { return len(engine.Saw("POST", "/images/create", "helper.image")) }
	raw.Docker(t, "tag", testbed.Image, helperImages+":earlier")

	s.works(t, admin)
	s.echoes(t, mustForward(t, admin, s.name, "53/udp"), []byte("over TCP"))
	tags := strings.Fields(raw.Docker(t, "images", "--format", "{{.Repository}}:{{.Tag}}", helperImages))
	if len(tags) != 1 || strings.HasSuffix(tags[0], ":earlier") {
		t.Fatalf("the helper's images are %q", tags)
	}

	gate.Process.Kill()
	awaitNoHelper(t, raw)
	gate.Start(t)
	s.works(t, admin)
	if imports() != 1 {
		t.Errorf("one binary was imported %d times", imports())
	}

	client, _ := s.connect(t, admin)
	engine.Stop(t)
	wantEnded(t, "a forward through a daemon that stopped", client)
	engine.Start(t)
	awaitNoHelper(t, raw)
	raw.Docker(t, "start", s.name)
	raw.Docker(t, "image", "prune", "--all", "--force")
	servePorts(t, admin, s.name).works(t, admin)
	if imports() != 2 {
		t.Errorf("after a prune, there were %d imports", imports())
	}

	gate.Process.Kill()
	awaitNoHelper(t, raw)
}

func TestHelperHoldsLittleAndIsOutOfReach(t *testing.T) {
	t.Parallel()
	engine := newRemappedEngine(t)
	raw := engine.Raw(t)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	alice := newTenant(t, gate, "alice").Client
	gate.Run(t, "grant", alice.Name, "use", "hostimages", "*")
	ops := gate.AddUser(t, "ops", "--role", "edit", "--host-wide")
	began := strconv.FormatInt(time.Now().Unix(), 10)
	s := newPortServer(t, alice)
	s.works(t, alice)
	id := onlyHelper(t, raw)
	image := raw.Docker(t, "inspect", "-f", "{{.Image}}", id)

	t.Run("it holds little", func(t *testing.T) {
		status, err := os.ReadFile("/proc/" + raw.Docker(t, "inspect", "-f", "{{.State.Pid}}", id) + "/status")
		testbed.Check(t, err)
		if !containsEvery(string(status), "Uid:\t65532\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1") {
			t.Errorf("%s", status)
		}
		const format = "{{with .HostConfig}}{{.ReadonlyRootfs}} {{.LogConfig.Type}} {{.PidsLimit}} {{.Memory}}{{end}} {{len .Mounts}}"
		if got := raw.Docker(t, "inspect", "-f", format, id); got != "true none 256 1073741824 0" {
			t.Error(got)
		}
	})

	t.Run("a namespace sees nothing of it", func(t *testing.T) {
		events := "/events?" + url.Values{"since": {began}, "until": {fmt.Sprint(time.Now().Unix() + 1)}}.Encode()
		for _, path := range []string{"/containers/json?all=1", "/images/json?all=1", "/system/df", "/networks", "/networks/host", events} {
			body := alice.Do(t, "GET", path, "").Body
			if strings.Contains(body, "helper") || strings.Contains(body, id) || strings.Contains(body, image) {
				t.Errorf("%s: %s", path, body)
			}
		}
		if got := alice.Docker(t, "info", "-f", "{{.Containers}}"); got != "1" {
			t.Errorf("info counts %s containers", got)
		}
		alice.Refused(t, "No such container", "container", "inspect", id)
		alice.Refused(t, "No such image", "image", "inspect", image)
	})

	t.Run("a host-wide user cannot enter it", func(t *testing.T) {
		for _, command := range []string{
			"exec ID /dockgate", "cp ID:/dockgate -", "rename ID mine", "pause ID",
			"create --pid container:ID busybox", "create --network container:ID busybox",
		} {
			ops.Refused(t, "one of dockgate's helpers", strings.Fields(strings.ReplaceAll(command, "ID", id))...)
		}
		reply := ops.Do(t, "POST", "/containers/"+id+"/attach?stream=1&stdout=1", "")
		if !strings.Contains(reply.Body, "one of dockgate's helpers") {
			t.Errorf("attach: %v", reply)
		}
	})

	t.Run("another image under its tag is not run", func(t *testing.T) {
		tag := raw.Docker(t, "inspect", "-f", "{{index .RepoTags 0}}", image)
		raw.Command("build", "--tag", "with-variable", "-").WithStdin("FROM " + tag + "\nENV GODEBUG=planted=1\n").OK(t)
		for _, planted := range []string{testbed.Image, "with-variable"} {
			raw.Docker(t, "tag", planted, tag)
			killed := raw.Docker(t, "kill", onlyHelper(t, raw))
			testbed.Eventually(t, "the helper to go", func() bool { return !slices.Contains(helpersOn(t, raw), killed) })
			s.works(t, alice)
			if raw.Docker(t, "inspect", "-f", "{{.Image}}", onlyHelper(t, raw)) == raw.Docker(t, "inspect", "-f", "{{.Id}}", planted) {
				t.Errorf("the helper runs %s", planted)
			}
		}
	})

	t.Run("it joins a remapped container's network", func(t *testing.T) {
		s.connect(t, alice)
		found, err := newHelperRunner(t, engine).HasConnections(t.Context(), alice.Docker(t, "inspect", "-f", "{{.Id}}", s.name))
		if !found || err != nil {
			t.Errorf("got %v, %v", found, err)
		}
	})
}

// newRemappedEngine starts an engine whose containers' users are not the host's.
func newRemappedEngine(t *testing.T) *testbed.Engine {
	t.Helper()
	return testbed.NewEngine(t, testbed.EngineOptions{Remap: true})
}

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// takeMemory is a command that holds that many MiB for a moment.
func takeMemory(mib int) string {
	return fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%dM count=1", mib)
}

// takeProcesses is a command that has that many at once.
func takeProcesses(count int) string {
	return fmt.Sprintf("for i in $(seq %d); do sleep 600 & done", count)
}

func shellRun(script string, flags ...string) []string {
	return append(append([]string{"run", "--rm", "--network", "none"}, flags...), testbed.Image, "sh", "-c", script)
}

func wantKilled(t *testing.T, result testbed.Result) {
	t.Helper()
	if result.Code != 137 {
		t.Errorf("want a process that was killed for its memory: %v", result)
	}
}

// needCgroups skips a test on an engine where a quota on memory, CPUs or processes refuses everything.
func needCgroups(t *testing.T) {
	t.Helper()
	if testbed.SharedEngine(t).Rootless() {
		t.Skip("a rootless engine has no cgroups")
	}
}

func cgroupOf(namespace string) string { return "/dockgate/ns-" + namespace }

// cgroupLimit reads the first number of a namespace's limit on memory, cpu or pids. No limit is -1.
func cgroupLimit(engine *testbed.Engine, namespace, controller string) int64 {
	file := controller + ".max"
	if !testbed.CgroupV2() {
		file = map[string]string{"memory": "memory.limit_in_bytes", "cpu": "cpu.cfs_quota_us", "pids": "pids.max"}[controller]
	}
	text, _ := os.ReadFile(filepath.Join(engine.Cgroup(controller, cgroupOf(namespace)), file))
	first, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	limit, err := strconv.ParseInt(first, 10, 64)
	if err != nil || limit > 1<<60 {
		return -1
	}
	return limit
}

func TestCoreQuotaCapsRealUse(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "cgroups")
	needCgroups(t)
	gate := testbed.SharedGateway(t)
	alice, _ := tenantWithQuota(t, gate, "{quota: {memory: 96Mi, pids: 60}}")
	alice.Docker(t, shellRun(takeMemory(48)+" && "+takeProcesses(20))...)
	wantKilled(t, alice.Try(t, shellRun(takeMemory(128), "-m", "10g", "--memory-swap", "-1")...))
	alice.Refused(t, "can't fork", shellRun(takeProcesses(80), "--pids-limit", "-1")...)

	for _, builder := range []dockerBuilder{withClassic, withBuildKit} {
		build := builder.build(t, alice.Client, "FROM busybox\nRUN "+takeMemory(48)+"\nRUN "+takeMemory(128), "--network", "none")
		if builder == withBuildKit && testbed.EngineVersion() == "20.10" {
			build.Fails(t, "before Engine 23")
		} else if result := build.Run(t); !regexp.MustCompile(takeMemory(128) + ".* code: 137").MatchString(result.Output()) {
			t.Errorf("want only the second step to be killed: %v", result)
		}
	}
}

func TestContainersShareTheirNamespacesQuota(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {memory: 96Mi}}")
	gate.Run(t, "grant", alice.Name, "use", "privileges", "host-cgroups")
	for range 2 { // as a service is recreated: its own limit takes no room
		idOf(t, alice.Do(t, "POST", "/containers/create", `{"Image":"busybox","HostConfig":{"Memory":67108864,"NetworkMode":"none"}}`))
	}
	holder := alice.Sleeper(t, "--network", "none", "--shm-size", "80m", "--cgroup-parent", "/elsewhere")
	alice.Docker(t, "update", "--pids-limit", "-1", "--cpu-shares", "200000", "-m", "10g", "--memory-swap", "-1", holder)
	alice.Docker(t, "exec", holder, "dd", "if=/dev/zero", "of=/dev/shm/held", "bs=1M", "count=64")
	wantKilled(t, alice.Try(t, shellRun(takeMemory(48))...))

	const format = "{{.HostConfig.CgroupParent}}"
	wantLines(t, "what was sent", alice.Docker(t, "inspect", "-f", format, holder), "/elsewhere")
	wantLines(t, "what is stored", gate.Engine.Raw(t).Docker(t, "inspect", "-f", format, alice.prefix+holder), cgroupOf(team))
}

func TestDefaultShareAndItsRemoval(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	gate := testbed.SharedGateway(t)
	alice := newTenant(t, gate, "alice")
	hostMemory, err := strconv.ParseInt(alice.Docker(t, "info", "-f", "{{.MemTotal}}"), 10, 64)
	testbed.Check(t, err)
	for range 2 { // the gateway must not count on a cgroup that the command has removed
		alice.Sleeper(t, "--network", "none", "--pids-limit", "-1")
		if limit := cgroupLimit(gate.Engine, alice.Name, "memory"); limit < hostMemory/2 || limit > hostMemory/4*3 {
			t.Errorf("the namespace may take %d of the host's %d bytes", limit, hostMemory)
		}
		if pids, cpu := cgroupLimit(gate.Engine, alice.Name, "pids"), cgroupLimit(gate.Engine, alice.Name, "cpu"); pids < 1000 || cpu != -1 {
			t.Errorf("the limit on processes is %d, and that on CPUs %d", pids, cpu)
		}
		gate.Run(t, "namespace", "clean", alice.Name, "--yes")
		if left, _ := filepath.Glob(gate.Engine.Cgroup("*", cgroupOf(alice.Name))); len(left) > 0 {
			t.Errorf("after the clean there are still %q", left)
		}
	}
}

func TestAChangedQuotaReachesWhatRuns(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {memory: 64Mi}}")
	running := alice.Sleeper(t, "--network", "none", "--cpus", "1")
	change := func(quota string, memory, cpu int64) {
		gate.WritePolicy(t, team+".yaml", fmt.Sprintf("kind: Namespace\nmetadata: {name: %s}\nspec: {quota: %s}\n", team, quota))
		testbed.Eventually(t, "the limits of "+quota, func() bool {
			return cgroupLimit(gate.Engine, team, "memory") == memory && cgroupLimit(gate.Engine, team, "cpu") == cpu
		})
	}
	change("{memory: 256Mi, cpus: 500m}", 256<<20, 50_000)
	alice.Docker(t, "exec", running, "sh", "-c", takeMemory(80))
	alice.Docker(t, "create", "--cpus", "0.5", testbed.Image)
	if !testbed.CgroupV2() {
		alice.Refused(t, "asks for 1 CPUs", "create", "--name", "over", "--cpus", "1", testbed.Image)
		gate.Engine.NeverSaw(t, "POST", alice.prefix+"over")
	}
	change("{memory: 32Mi}", 32<<20, -1)
	change("{memory: 32Mi, cpus: 0}", 32<<20, 1000)
	alice.Refused(t, "quota.cpus is 0", "restart", running)
}

func TestAContainerFromOutsideTheCgroupNeedsLimitsOfItsOwn(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	alice, _ := tenantWithQuota(t, gate, "{quota: {memory: 96Mi}}")
	bob := newTenant(t, gate, "bob")
	create := func(name string, flags ...string) string {
		return raw.Docker(t, append(append([]string{"create", "--network", "none", "--name", name}, flags...), testbed.Image, "true")...)
	}
	create(bob.prefix + "plain")
	bob.Docker(t, "start", "plain")

	plain, limited := create(alice.prefix+"plain"), create(alice.prefix+"limited", "-m", "64m")
	alice.Refused(t, "outside the cgroup", "start", "plain")
	gate.Engine.NeverSaw(t, "POST", plain+"/start")
	alice.Refused(t, "outside the cgroup", "update", "-m", "10g", "--memory-swap", "-1", "limited")
	gate.Engine.NeverSaw(t, "POST", limited+"/update")
	alice.Docker(t, "update", "--restart", "no", "limited")
	alice.Docker(t, "start", "limited")
}

func TestLimitsReturnWithTheDaemonAndItsLogOptionsCount(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	engine := testbed.NewEngine(t, testbed.EngineOptions{Flags: []string{"--log-opt", "max-size=3g"}})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	alice, team := tenantWithQuota(t, gate, "{quota: {memory: 64Mi}}")
	id := alice.Docker(t, "create", "--network", "none", testbed.Image, "sh", "-c", takeMemory(128))
	wantLines(t, "the daemon's own rotation", engine.Raw(t).Docker(t, "inspect", "-f", "{{.HostConfig.LogConfig.Config}}", id), "map[max-size:3g]")

	engine.Stop(t)
	lost, err := filepath.Glob(engine.Cgroup("*", cgroupOf(team))) // as in a reboot
	testbed.Check(t, err)
	for _, folder := range lost {
		testbed.Check(t, os.RemoveAll(folder))
	}
	engine.Start(t)
	testbed.Eventually(t, "the limit to return with no request", func() bool { return cgroupLimit(engine, team, "memory") == 64<<20 })
	wantKilled(t, engine.Raw(t).Try(t, "start", "--attach", id))
}

func TestLogsRotate(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, raw := newTenant(t, gate, "alice"), gate.Engine.Raw(t)
	logOf := func(c *testbed.Client, id string) string {
		var found struct {
			HostConfig struct{ LogConfig json.RawMessage }
		}
		testbed.Check(t, json.Unmarshal([]byte(c.Do(t, "GET", "/containers/"+id+"/json", "").Body), &found))
		return string(found.HostConfig.LogConfig)
	}
	for asked, stored := range map[string]string{
		`{}`:                             `{"Type":"json-file","Config":{"max-file":"5","max-size":"20m"}}`,
		`{"Config":{"max-size":"1m"}}`:   `{"Type":"json-file","Config":{"max-size":"1m"}}`,
		`{"Config":{"max-size":"1p"}}`:   `{"Type":"json-file","Config":{"max-file":"1","max-size":"2000000000"}}`,
		`{"Config":{"max-file":"9000"}}`: `{"Type":"json-file","Config":{"max-file":"100","max-size":"20000000"}}`,
		`{"Type":"none"}`:                `{"Type":"none","Config":{}}`,
		`{"Type":"local"}`:               `{"Type":"local","Config":{}}`,

		`{"Type":"local","Config":{"max-size":"9t"}}`: `{"Type":"local","Config":{"max-file":"5","max-size":"400000000"}}`,
	} {
		body := `{"Image":"busybox","HostConfig":{"NetworkMode":"none","LogConfig":` + asked + `}}`
		id := idOf(t, alice.Do(t, "POST", "/containers/create", body))
		if got := logOf(raw, id); got != stored {
			t.Errorf("for %s the daemon has %s, want %s", asked, got, stored)
		}
		if got, want := logOf(alice.Client, id), logOf(raw, idOf(t, raw.Do(t, "POST", "/containers/create", body))); got != want {
			t.Errorf("for %s inspect gives %s, and on the daemon's own socket %s", asked, got, want)
		}
	}
}

func TestAQuotaThatCannotBeEnforcedRefuses(t *testing.T) {
	t.Parallel()
	var creates atomic.Int32
	var describesItself atomic.Bool
	socket := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply := `{"Id":"sha256:` + strings.Repeat("a", 64) + `","RepoTags":["busybox:latest"]}`
		switch path := r.URL.Path; {
		case strings.HasSuffix(path, "/info") && !describesItself.Load():
			reply = "null" // as after another caller has left
		case strings.HasSuffix(path, "/info"):
			reply = `{"CgroupDriver":"none","SecurityOptions":["name=rootless"]}`
		case strings.HasSuffix(path, "/containers/create"):
			creates.Add(1)
			w.WriteHeader(http.StatusCreated)
		case strings.HasSuffix(path, "s/json"):
			reply = "[]"
		case strings.Contains(path, "dockgate.invalid"), strings.HasSuffix(path, "/events"):
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte(reply))
	}))
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + socket})
	const body = `{"Image":"busybox","HostConfig":{"NetworkMode":"none"}}`
	alice, _ := tenantWithQuota(t, gate, "{quota: {pids: 100}}")
	bob := newTenant(t, gate, "bob")
	if reply := bob.Do(t, "POST", "/containers/create", body); reply.Status != http.StatusServiceUnavailable {
		t.Errorf("a create while nothing is known of the cgroups: %v", reply)
	}
	describesItself.Store(true)
	reply := alice.Do(t, "POST", "/containers/create", body)
	if !strings.Contains(reply.Body, "quota.pids that cannot be enforced: the daemon is rootless") || creates.Load() != 0 {
		t.Errorf("%d creates reached the daemon: %v", creates.Load(), reply)
	}
	for range 2 {
		idOf(t, bob.Do(t, "POST", "/containers/create", body))
	}
	if count := strings.Count(gate.Log(), "the daemon is rootless\"\n"); count != 1 {
		t.Errorf("the cause was logged %d times", count)
	}
}

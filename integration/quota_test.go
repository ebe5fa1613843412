package integration

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

func tenantWithQuota(t *testing.T, gate *testbed.Gateway, spec string) (tenant, string) {
	t.Helper()
	team := testbed.Name("team")
	gate.WritePolicy(t, team+".yaml", fmt.Sprintf("kind: Namespace\nmetadata: {name: %s}\nspec: %s\n", team, spec))
	user := gate.AddUser(t, testbed.Name("alice"), "--namespace", team)
	gate.Run(t, "grant", user.Name, "use", "hostimages", testbed.Image)
	return tenant{user, "ns-" + team + "__"}, team
}

func TestCoreQuotaAndDefaults(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {memory: 256Mi, cpus: 1, volumes: 2, networks: 1}, defaults: {memory: 64Mi, pids: 100}}")

	alice.Refused(t, "must give each container a limit with --cpus", "create", "--name", "over", testbed.Image)
	alice.Docker(t, "create", "--name", "first", "--cpus", "0.5", "-v", "named:/named", testbed.Image)
	wantLines(t, "defaults", alice.Docker(t, "inspect", "-f", "{{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}", "first"), "67108864", "100")
	alice.Refused(t, "memory: requested 200MiB, used 64MiB, limit 256MiB", "create", "--name", "over", "--cpus", "0.1", "-m", "200m", testbed.Image)
	alice.Refused(t, "cpus: requested 0.6, used 0.5, limit 1", "create", "--name", "over", "--cpu-quota", "60000", testbed.Image)
	alice.Refused(t, "volumes: requested 2, used 1, limit 2", "create", "--name", "over", "--cpus", "0.1", "-v", "named:/named", "-v", "new:/new", "-v", "/anonymous", testbed.Image)
	id := alice.Docker(t, "create", "--name", "second", "--cpu-quota", "25000", "-v", "/anonymous", testbed.Image)

	alice.Refused(t, "memory: requested 192MiB, used 128MiB", "update", "-m", "256m", "--memory-swap", "-1", "second")
	alice.Refused(t, "must give each container a limit", "update", "--cpu-quota", "-1", "second")
	alice.Refused(t, "cpus: requested 2.25", "update", "--cpu-period", "10000", "second")
	gate.Engine.NeverSaw(t, "POST", id+"/update")
	alice.Docker(t, "update", "-m", "192m", "--memory-swap", "-1", "second")

	alice.Docker(t, "volume", "create", "named")
	alice.Refused(t, "volumes: requested 1, used 2, limit 2", "volume", "create", "over")
	alice.Docker(t, "network", "create", "only")
	alice.Refused(t, "networks: requested 1, used 1, limit 1", "network", "create", "over")
	gate.Engine.NeverSaw(t, "POST", alice.prefix+"over")

	row := regexp.MustCompile(`(?m)^` + team + ` .*$`).FindString(gate.Run(t, "namespace", "list"))
	wantLines(t, "namespace list", row, team, "2", "256MiB/256MiB", "0.75/1", "2/2", "1/1")
}

func TestQuotaHoldsUnderConcurrentCreates(t *testing.T) {
	t.Parallel()
	alice, _ := tenantWithQuota(t, testbed.SharedGateway(t), "{quota: {containers: 3}}")
	var created atomic.Int32
	var creates sync.WaitGroup
	for range 16 {
		creates.Go(func() {
			switch reply := alice.Do(t, "POST", "/containers/create", `{"Image":"busybox"}`); reply.Status {
			case http.StatusCreated:
				created.Add(1)
			case http.StatusForbidden:
			default:
				t.Error(reply)
			}
		})
	}
	creates.Wait()
	if held := len(strings.Fields(alice.Docker(t, "ps", "-aq"))); created.Load() != 3 || held != 3 {
		t.Errorf("%d creates passed and %d containers exist, under a quota of 3", created.Load(), held)
	}
}

func TestNamespaceCleanAsksFirstAndSparesTheNew(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	everything := func(user tenant) string {
		return user.Docker(t, "ps", "-a", "--format", "{{.Names}}") + " " + user.Docker(t, "volume", "ls", "-q") + " " +
			user.Docker(t, "network", "ls", "--filter", "type=custom", "--format", "{{.Name}}")
	}
	bob.Docker(t, "volume", "create", "stale")
	alice.Docker(t, "network", "create", "needed")
	alice.Docker(t, "run", "-d", "--name", "old", "--network", "none", "-v", "stale:/v", testbed.Image, "sleep", "600")
	time.Sleep(1200 * time.Millisecond) // the daemon gives ages in whole seconds
	boundary := time.Now()

	gate.Command("namespace", "clean", alice.Name).WithStdin("n\n").Fails(t, "nothing was removed")
	time.Sleep(time.Second)
	alice.Docker(t, "create", "--name", "new", "--network", "needed", testbed.Image)
	wantLines(t, "after a no", everything(alice), "old", "new", "stale", "needed")

	gate.Run(t, "namespace", "clean", alice.Name, "--yes", "--older-than", time.Since(boundary).String())
	wantLines(t, "after cleaning the old", everything(alice), "new", "needed")

	gate.Command("namespace", "clean", alice.Name).WithStdin("y\n").OK(t)
	wantLines(t, "after cleaning all", everything(alice))
	wantLines(t, "bob's", everything(bob), "stale")
}

package integration

import (
	"fmt"
	"net/http"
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
	testbed.SkipIfRootless(t, "cgroups")
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {volumes: 2, networks: 1}, defaults: {memory: 64Mi, pids: 100}}")

	alice.Docker(t, "create", "--name", "first", "-v", "named:/named", testbed.Image)
	wantLines(t, "defaults", alice.Docker(t, "inspect", "-f", "{{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}", "first"), "67108864", "100")
	alice.Refused(t, "volumes: requested 2, used 1, limit 2", "create", "--name", "over", "-v", "named:/named", "-v", "new:/new", "-v", "/anonymous", testbed.Image)
	alice.Docker(t, "create", "--name", "second", "-m", "256m", "-v", "/anonymous", testbed.Image)

	alice.Docker(t, "volume", "create", "named")
	alice.Refused(t, "volumes: requested 1, used 2, limit 2", "volume", "create", "over")
	alice.Docker(t, "network", "create", "only")
	alice.Refused(t, "networks: requested 1, used 1, limit 1", "network", "create", "over")
	gate.Engine.NeverSaw(t, "POST", alice.prefix+"over")

	_, row, _ := strings.Cut(gate.Run(t, "namespace", "list", "--namespace", team), "\n")
	wantLines(t, "namespace list", strings.Join(strings.Fields(row)[:5], " "), team, "2", "2/2", "1/1", "0")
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

func TestASlowPluginNeitherHoldsUpNorBreaksAQuota(t *testing.T) {
	t.Parallel()
	asked, answer := make(chan struct{}), make(chan struct{})
	slow := testbed.NewPlugin(t, func(c testbed.PluginCall) string {
		if c.Phase == "AuthZReq" && strings.Contains(string(c.RequestBody), `"slow"`) {
			close(asked)
			<-answer
		}
		return ""
	})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{
		"plugins.yaml": "kind: AuthorizationConfiguration\nauthorizers: [{type: RBAC, name: rbac}]\nplugins: [{name: " + slow.Name + ", timeout: 2m}]\n",
	}})
	alice, _ := tenantWithQuota(t, gate, "{quota: {volumes: 1}}")
	first := make(chan testbed.Reply, 1)
	go func() {
		defer close(first)
		first <- alice.Do(t, "POST", "/volumes/create", `{"Name":"slow"}`)
	}()
	select {
	case <-asked:
	case reply := <-first:
		t.Fatalf("the plugin was not asked: %v", reply)
	}
	alice.Docker(t, "volume", "create", "quick")
	close(answer)
	if reply := <-first; !strings.Contains(reply.Body, "volumes: requested 1, used 1, limit 1") {
		t.Errorf("the create that was overtaken: %v", reply)
	}
	gate.Engine.NeverSaw(t, "POST", alice.prefix+"slow")
}

func TestNamespaceCleanAsksFirstAndSparesTheNew(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	bob.Docker(t, "volume", "create", "stale")
	alice.Docker(t, "network", "create", "needed")
	alice.Docker(t, "run", "-d", "--name", "old", "--network", "none", "-v", "stale:/v", testbed.Image, "sleep", "600")
	time.Sleep(1200 * time.Millisecond) // the daemon gives ages in whole seconds
	boundary := time.Now()

	gate.Command("namespace", "clean", alice.Name).WithStdin("n\n").Fails(t, "nothing was removed")
	wantLines(t, "after a no", objectsOf(t, alice), "old", "stale", "needed")

	// The command measures ages from a moment of its own, at some point before it asks. It gets a
	// yes once that moment is sure to put the line between the old and the new.
	for answer := "n"; answer != "y"; {
		alice.Try(t, "rm", "new")
		age := time.Since(boundary)
		alice.Docker(t, "create", "--name", "new", "--network", "needed", testbed.Image)
		start := time.Now()
		clean := gate.Command("namespace", "clean", alice.Name, "--older-than", start.Sub(boundary).String()).Start(t)
		if clean.WaitFor(t, "[y/N]"); time.Since(start) < age {
			answer = "y"
		}
		_, err := fmt.Fprintln(clean.Stdin, answer)
		testbed.Check(t, err)
		if result := clean.Wait(t); (result.Code == 0) != (answer == "y") {
			t.Fatalf("after %q: %v", answer, result)
		}
	}
	wantLines(t, "after cleaning the old", objectsOf(t, alice), "new", "needed")

	gate.Command("namespace", "clean", alice.Name).WithStdin("y\n").OK(t)
	wantLines(t, "after cleaning all", objectsOf(t, alice))
	wantLines(t, "bob's", objectsOf(t, bob), "stale")
}

// objectsOf lists the user's containers, volumes and networks.
func objectsOf(t *testing.T, user tenant) string {
	t.Helper()
	return user.Docker(t, "ps", "-a", "--format", "{{.Names}}") + " " + user.Docker(t, "volume", "ls", "-q") + " " +
		user.Docker(t, "network", "ls", "--filter", "type=custom", "--format", "{{.Name}}")
}

package integration

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// rulesFor is a policy file that gives a user rules, in YAML's flow style, on the whole host.
func rulesFor(user, rules string) string {
	return fmt.Sprintf(`kind: ClusterRole
metadata: {name: %[1]s-rules}
rules: [%[2]s]
---
kind: ClusterRoleBinding
metadata: {name: %[1]s-rules}
roleRef: {kind: ClusterRole, name: %[1]s-rules}
subjects: [{kind: User, name: %[1]s}]
`, user, rules)
}

func userWithRules(t *testing.T, gate *testbed.Gateway, rules string) *testbed.Client {
	t.Helper()
	user := gate.AddUser(t, testbed.Name("ruled"), "--role", "none", "--host-wide")
	gate.WritePolicy(t, user.Name+"-rules.yaml", rulesFor(user.Name, rules))
	return user
}

func TestCoreViewerLooksButLearnsNoSecrets(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	viewer := gate.AddUser(t, testbed.Name("ci"), "--role", "view", "--host-wide")
	box := gate.Engine.Raw(t).Sleeper(t, "--network", "none", "--env", "TOKEN=hunter2")

	listed := testbed.Command("sh", "-c", ". ./env.sh && docker ps").In(viewer.CertDir).WithEnv(viewer.Env()[0]).OK(t)
	if !strings.Contains(listed, box) {
		t.Errorf("with env.sh, ps lacks %s:\n%s", box, listed)
	}
	if detail := viewer.Docker(t, "inspect", box); !strings.Contains(detail, `"TOKEN=`) || strings.Contains(detail, "hunter2") {
		t.Errorf("want the variable's name without its value:\n%s", detail)
	}
	mark := testbed.Name("refused")
	for _, path := range []string{"archive?path=/etc/passwd", "export?", "logs?stdout=1", "top?ps_args=axe", "attach/ws?logs=1"} {
		if reply := viewer.Do(t, "GET", "/containers/"+box+"/"+path+"&"+mark, ""); reply.Status != http.StatusForbidden {
			t.Errorf("%s: %v", path, reply)
		}
	}
	viewer.Refused(t, `cannot create resource "containers"`, "run", "--name", mark, testbed.Image)
	viewer.Refused(t, `cannot list resource "secrets"`, "secret", "ls")
	viewer.Command("build", "--tag", mark, "-").WithStdin("FROM busybox").WithEnv("DOCKER_BUILDKIT=0").Fails(t, `"builds"`)
	viewer.Python(`client.volumes.create(sys.argv[1])`, mark).Fails(t, `cannot create resource "volumes"`)
	gate.Engine.NeverSaw(t, mark)
}

func TestBuildxRefusalNamesTheMissingRight(t *testing.T) {
	t.Parallel()
	viewer := testbed.SharedGateway(t).AddUser(t, testbed.Name("ci"), "--role", "view", "--host-wide")
	viewer.Command("build", "-").WithStdin("FROM busybox").Fails(t, "builds")
}

func TestCoreRefusalQuotesTheGrantThatFixesIt(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := gate.AddUser(t, testbed.Name("ci"), "--role", "view", "--host-wide")
	box, other := gate.Engine.Raw(t).Sleeper(t, "--network", "none"), gate.Engine.Raw(t).Sleeper(t, "--network", "none")

	refusal := user.Refused(t, fmt.Sprintf(`containers %q is forbidden: User %q cannot create resource "containers/exec"`, box, user.Name), "exec", box, "true")
	command := regexp.MustCompile(`dockgate (grant [\w /-]+)`).FindStringSubmatch(refusal.Stderr)
	if command == nil {
		t.Fatalf("no grant command in %v", refusal)
	}
	gate.Run(t, strings.Fields(command[1])...)
	mustPrint(t, user, "", "exec "+box+" echo granted", "granted")
	user.Refused(t, "forbidden", "exec", other, "true")
}

func TestNarrowRoles(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	box, other := raw.Sleeper(t, "--network", "none"), raw.Sleeper(t, "--network", "none")
	id := func(name string) string { return raw.Docker(t, "inspect", "--format", "{{.Id}}", name) }
	boxID, otherID := id(box), id(other)

	for _, c := range []struct {
		name, rules      string
		allowed, refused []string
	}{{
		name:    "no rules",
		allowed: []string{"HEAD /_ping", "GET /_ping", "GET /version", "GET /info"},
		refused: []string{"GET /containers/json", "GET /plugins", "GET /events", "GET /system/df", "GET /containers/absent/json", "POST /grpc", "POST /session"},
	}, {
		name:    "restart only",
		rules:   "{verbs: [update], resources: [containers/restart]}",
		allowed: []string{"POST /containers/" + box + "/restart"},
		refused: []string{"POST /containers/create", "POST /containers/" + box + "/exec", "POST /containers/" + box + "/kill", "DELETE /containers/" + box},
	}, {
		name:    "logs only",
		rules:   "{verbs: [get], resources: [containers/logs]}",
		allowed: []string{"GET /containers/" + box + "/logs?stdout=1"},
		refused: []string{"GET /containers/" + box + "/json", "GET /containers/json"},
	}, {
		name:    "list and inspect",
		rules:   "{verbs: [list, get], resources: [containers]}",
		allowed: []string{"GET /containers/json", "GET /containers/" + box + "/json"},
		refused: []string{"GET /containers/" + box + "/top", "GET /containers/" + box + "/export", "GET /containers/" + box + "/logs?stdout=1"},
	}, {
		name:    "one name, however addressed",
		rules:   "{verbs: [get], resources: [containers], resourceNames: [" + box + "]}",
		allowed: []string{"GET /containers/" + box + "/json", "GET /containers/" + boxID + "/json", "GET /containers/" + boxID[:12] + "/json"},
		refused: []string{"GET /containers/" + other + "/json", "GET /containers/" + otherID + "/json", "GET /containers/" + otherID[:12] + "/json"},
	}} {
		t.Run(c.name, func(t *testing.T) {
			user := userWithRules(t, gate, c.rules)
			for _, call := range c.allowed {
				method, path, _ := strings.Cut(call, " ")
				if reply := user.Do(t, method, path, ""); reply.Status >= 300 || reply.Header.Get("Api-Version") == "" {
					t.Errorf("%s: %v", call, reply)
				}
			}
			mark := testbed.Name("refused")
			for _, call := range c.refused {
				method, path, _ := strings.Cut(call, " ")
				path, query, _ := strings.Cut(path, "?")
				if reply := user.Do(t, method, path+"?"+mark+"&"+query, ""); reply.Status != http.StatusForbidden || !strings.Contains(reply.Body, user.Name) {
					t.Errorf("%s: %v", call, reply)
				}
			}
			gate.Engine.NeverSaw(t, mark)
		})
	}
}

func TestEditedPolicyCountsAndABadEditDoesNot(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	user := userWithRules(t, gate, "{verbs: [list], resources: [volumes]}")
	file := gate.PolicyFile(user.Name + "-rules.yaml")
	status := func(path string) int { return user.Do(t, "GET", path, "").Status }

	testbed.Check(t, os.WriteFile(file, []byte(rulesFor(user.Name, "{verbs: [list], resources: [networks]}")), 0o600))
	testbed.Eventually(t, "the edit to count with no signal", func() bool { return status("/volumes") == http.StatusForbidden })
	testbed.Eventually(t, "the new rule", func() bool { return status("/networks") == http.StatusOK })

	// The rename keeps the gateway from seeing the file while it is empty, which would be a valid policy.
	bad := testbed.Files(t, map[string]string{"bad": rulesFor(user.Name, "{verbs: [list], resources: [volumse]}")}) + "/bad"
	testbed.Check(t, os.Rename(bad, file))
	gate.Reload(t)
	place := user.Name + "-rules.yaml:3"
	gate.Process.WaitFor(t, place)
	if got := status("/networks"); got != http.StatusOK {
		t.Errorf("the last good policy was dropped: %d", got)
	}

	gate.Stop(t)
	if got := gate.Command("serve").Fails(t, place); !strings.Contains(got.Stderr, "volumes") {
		t.Errorf("no suggestion in %v", got)
	}
	testbed.Check(t, os.Remove(file))
	gate.Start(t)
	if got := status("/networks"); got != http.StatusForbidden {
		t.Errorf("with the file gone: %d", got)
	}
}

// The proxy's own look-ups must work whatever the oldest API that the daemon accepts.
func TestLookupsWorkWithARaisedAPIFloor(t *testing.T) {
	t.Parallel()
	for _, floor := range []string{"1.40", "1.44"} { // every other test has 1.24
		engine := testbed.NewEngine(t, testbed.EngineOptions{Version: "28", Env: []string{"DOCKER_MIN_API_VERSION=" + floor}})
		id := engine.Raw(t).Docker(t, "create", "--name", "web", testbed.Image)
		user := userWithRules(t, testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine}), "{verbs: [get], resources: [containers], resourceNames: [web]}")
		mustPrint(t, user, "", "container inspect "+id[:12], `"/web"`)
		user.Command("container", "inspect", "web").WithEnv("DOCKER_API_VERSION=1.39").Fails(t, "client version 1.39 is too old. Minimum supported API version is "+floor)
	}
}

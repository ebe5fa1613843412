package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// daemonList matches the calls that take the daemon longer the more the host holds.
var daemonList = regexp.MustCompile(`^GET (?:/v[0-9.]+)?/(containers/json|images/json|volumes|system/df)(?:\?(.*))?$`)

// listsIn names each list among requests by its kind and what narrows it, such as "volumes by name".
func listsIn(requests []string) (lists []string) {
	narrowing := regexp.MustCompile(`"(\w+)":\{|type=(\w+)`)
	for _, request := range requests {
		match := daemonList.FindStringSubmatch(request)
		if match == nil {
			continue
		}
		list := strings.TrimSuffix(match[1], "/json")
		query, _ := url.QueryUnescape(match[2]) // what cannot be read narrows nothing
		for _, by := range narrowing.FindAllStringSubmatch(query, -1) {
			list += " by " + by[1] + by[2]
		}
		lists = append(lists, list)
	}
	return lists
}

// The daemon has no filter for a namespace's images, and none for its volumes together with those that
// it borrows. So only the commands that print those ask for a whole list.
func TestEverydayCommandsListNoMoreThanTheyMust(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	alice, _ := tenantWithQuota(t, gate, "{}")
	pulled := testbed.NewRegistry(t, nil).Seed(t, engine, testbed.Image, "app")
	dir := testbed.Files(t, map[string]string{"Dockerfile": "FROM scratch\nCOPY Dockerfile /\n"})
	alice.Docker(t, "create", "--name", "db", "--network", "none", testbed.Image)
	built := alice.Docker(t, "build", "--quiet", "--tag", "app", dir)
	const containers = "containers by name"

	for _, c := range []struct {
		before, command string
		lists           []string
	}{
		{"", "ps --all", []string{containers}},
		{"", "images", []string{"images", containers}},
		{"", "volume ls", []string{"volumes"}},
		{"", "system df", []string{containers, containers, "images", "system/df by volume"}},
		{"", "image inspect " + built[len("sha256:"):][:12], nil},
		{"", "run --rm --volume /data " + testbed.Image + " true", nil},
		{"tag app spare", "rmi spare", nil},
		{"commit db spare", "rmi spare", []string{containers}},
		{"", "pull " + pulled, []string{"images by reference", "images by dangling"}},
		{"", "build --quiet --tag app " + dir, []string{"images by dangling"}},
	} {
		var extra []string
		for range 3 { // the gateway's work in the background can fall into one try
			if c.before != "" {
				alice.Docker(t, strings.Fields(c.before)...)
			}
			earlier := len(requestsSoFar(t, engine))
			alice.Docker(t, strings.Fields(c.command)...)
			extra = listsIn(requestsSoFar(t, engine)[earlier:])
			if c.command == "ps --all" && len(extra) == 0 {
				t.Fatal("the test does not recognize a list")
			}
			for _, allowed := range c.lists {
				if i := slices.Index(extra, allowed); i >= 0 {
					extra = slices.Delete(extra, i, i+1)
				}
			}
			if len(extra) == 0 {
				break
			}
		}
		if len(extra) > 0 {
			t.Errorf("docker %s also listed %q", c.command, extra)
		}
	}

	// The first create counts, and a later one may have that done again in the background.
	bob, _ := tenantWithQuota(t, gate, "{quota: {containers: 50, volumes: 50}}")
	var lists []string
	for range 5 {
		earlier := len(requestsSoFar(t, engine))
		bob.Docker(t, "create", "--network", "none", "--volume", "/data", testbed.Image)
		if lists = listsIn(requestsSoFar(t, engine)[earlier:]); len(lists) == 0 {
			break
		}
	}
	if len(lists) > 0 {
		t.Errorf("a create under a quota listed %q", lists)
	}

	// The daemon's description of an image has everyone's names for it.
	earlier := len(requestsSoFar(t, engine))
	bob.Docker(t, "create", "--network", "none", testbed.Image)
	described := slices.DeleteFunc(requestsSoFar(t, engine)[earlier:], func(r string) bool {
		return !strings.HasPrefix(r, "GET /images/"+testbed.Image)
	})
	if len(described) != 1 {
		t.Errorf("a create read the host's image by %q", described)
	}

	earlier = len(requestsSoFar(t, engine))
	alice.Docker(t, "container", "inspect", "db")
	inspects := slices.DeleteFunc(requestsSoFar(t, engine)[earlier:], func(r string) bool { return !strings.Contains(r, "db/json") })
	if len(inspects) != 1 || !strings.HasPrefix(inspects[0], "GET /v1.") { // a look-up names no version
		t.Errorf("an inspect of a name that could be an ID took %q", inspects)
	}
	earlier = len(requestsSoFar(t, engine))
	alice.Refused(t, "No such container: 0123456789ab", "logs", "0123456789ab")
	isHers := func(request string) bool {
		return strings.Contains(request, "/containers/json") && strings.Contains(request, alice.prefix)
	}
	if slices.ContainsFunc(requestsSoFar(t, engine)[earlier:], isHers) {
		t.Error("an ID that no container has took a list")
	}
}

// requestsSoFar is [testbed.Engine.Requests] once the log has caught up.
func requestsSoFar(t *testing.T, engine *testbed.Engine) []string {
	t.Helper()
	mark := testbed.Name("mark")
	engine.Raw(t).Do(t, "GET", "/_ping?"+mark, "")
	testbed.Eventually(t, "the daemon's log", func() bool { return len(engine.Saw(mark)) > 0 })
	return engine.Requests()
}

func TestANameThatCouldBeAnIDComesBeforeAPrefix(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{}")
	bob, _ := tenantWithQuota(t, gate, "{}")
	create := func(owner tenant, name string) string {
		var created struct{ ID string }
		owner.Do(t, "POST", "/containers/create?name="+name, `{"Image":"busybox","HostConfig":{"NetworkMode":"none"}}`).Decode(t, &created)
		return created.ID
	}
	want := func(user *testbed.Client, text string, status int, has string) {
		t.Helper()
		if reply := user.Do(t, "GET", "/containers/"+text+"/json", ""); reply.Status != status || !strings.Contains(reply.Body, has) {
			t.Errorf("%s inspects %s: want %d with %s, got %v", user.Name, text, status, has, reply)
		}
	}
	web, bobs := create(alice, "web"), create(bob, "web")
	want(alice.Client, web[:8], http.StatusOK, `"Name":"/web"`)
	want(alice.Client, bobs[:8], http.StatusNotFound, "No such container: "+bobs[:8])

	// A right on the name reaches no other container whose ID starts so.
	narrow := gate.AddUser(t, testbed.Name("carol"), "--namespace", team, "--role", "none")
	gate.WritePolicy(t, narrow.Name+".yaml", fmt.Sprintf(`
kind: Role
metadata: {name: %[1]s, namespace: %[2]s}
rules: [{verbs: [get], resources: [containers], resourceNames: [%[3]q]}]
---
kind: RoleBinding
metadata: {name: %[1]s-one, namespace: %[2]s}
roleRef: {kind: Role, name: %[1]s}
subjects: [{kind: User, name: %[1]s}]
`, narrow.Name, team, web[:8]))
	want(narrow, web[:8], http.StatusForbidden, "cannot get")

	named := create(alice, web[:8])
	want(narrow, web[:8], http.StatusOK, named)
	want(alice.Client, web[:8], http.StatusOK, named)
	want(bob.Client, web[:8], http.StatusNotFound, "No such container: "+web[:8])
}

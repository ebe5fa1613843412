package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"dockgate/integration/testbed"
)

// updateLikeWatchtower makes Watchtower's calls for one container, in its order.
func updateLikeWatchtower(t *testing.T, updater *testbed.Client, name string) {
	t.Helper()
	var old struct {
		Config          map[string]any
		HostConfig      json.RawMessage
		NetworkSettings struct{ Networks map[string]json.RawMessage }
	}
	updater.Do(t, "GET", "/containers/"+name+"/json", "").Decode(t, &old)
	post := func(path string, body any) {
		t.Helper()
		text, err := json.Marshal(body)
		testbed.Check(t, err)
		if reply := updater.Do(t, "POST", path, string(text)); reply.Status >= http.StatusMultipleChoices {
			t.Fatalf("POST %s: %v", path, reply)
		}
	}
	updater.Docker(t, "kill", name)
	updater.Docker(t, "rm", "-f", name)
	old.Config["HostConfig"] = old.HostConfig
	old.Config["NetworkingConfig"] = map[string]any{"EndpointsConfig": old.NetworkSettings.Networks}
	post("/containers/create?name="+name, old.Config)
	for network, endpoint := range old.NetworkSettings.Networks {
		post("/networks/"+network+"/disconnect", map[string]any{"Container": name, "Force": true})
		post("/networks/"+network+"/connect", map[string]any{"Container": name, "EndpointConfig": endpoint})
	}
	updater.Docker(t, "start", name)
}

// wantLeftAlone tries each way to end a container. Each refusal must name what the successor lacks.
func wantLeftAlone(t *testing.T, gate *testbed.Gateway, updater *testbed.Client, name, lacking string) {
	t.Helper()
	id := updater.Docker(t, "inspect", "-f", "{{.Id}}", name)
	for _, call := range []string{"POST %s/stop", "POST %s/kill", "POST %s/rename?name=old", "DELETE %s?force=1"} {
		var method, path string
		_, err := fmt.Sscan(fmt.Sprintf(call, "/containers/"+id), &method, &path)
		testbed.Check(t, err)
		reply := updater.Do(t, method, path, "")
		if reply.Status != http.StatusForbidden {
			t.Fatalf("%s: %v", call, reply)
		}
		wantAll(t, reply.Body, "could not create it again", lacking)
		gate.Engine.NeverSaw(t, method, path)
	}
}

func TestCoreAnUpdaterEndsOnlyWhatItCouldCreateAgain(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw, updater := gate.Engine.Raw(t), gate.AddUser(t, testbed.Name("updater"), "--role", "updater", "--host-wide")
	web := raw.Sleeper(t, "-p", "127.0.0.80:80:80", "-v", testbed.Name("data")+":/data", "-e", "RELEASE=1")

	wantLeftAlone(t, gate, updater, web, "low-ports")
	gate.Run(t, "grant", updater.Name, "use", "privileges", "low-ports")
	updateLikeWatchtower(t, updater, web)
	wantAll(t, raw.Docker(t, "exec", web, "env"), "RELEASE=1")
	updater.Refused(t, "No such container", "stop", testbed.Name("missing"))
}

func TestAnUpdaterIsHeldByAllThatJudgesACreate(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw, updater := gate.Engine.Raw(t), gate.AddUser(t, testbed.Name("updater"), "--role", "updater", "--host-wide")
	gate.WritePolicy(t, updater.Name+".yaml", fmt.Sprintf(`
- kind: ValidatingAdmissionPolicy
  metadata: {name: %[1]s}
  spec:
    matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers]}]}
    matchConditions: [{name: user, expression: "request.userInfo.username == '%[1]s'"}]
    validations: [{expression: "object.User != 'root'", message: not as root}]
- {kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}
`, updater.Name))
	asRoot := raw.Sleeper(t, "--network", "none", "--user", "root")
	wantLeftAlone(t, gate, updater, asRoot, "not as root")
	wantLeftAlone(t, gate, updater, raw.Sleeper(t, "--network", "container:"+asRoot), "containers/exec")

	// A bind below a granted folder cannot be touched, but it can be made again.
	folder := testbed.Files(t, map[string]string{"site/index.html": "hello"})
	site := raw.Sleeper(t, "-v", folder+"/site:/site")
	wantLeftAlone(t, gate, updater, site, "hostpaths")
	gate.Run(t, "grant", updater.Name, "use", "hostpaths", folder)
	updateLikeWatchtower(t, updater, site)
	wantAll(t, raw.Docker(t, "exec", site, "cat", "/site/index.html"), "hello")
}

func TestAnOwnerEndsWhatAnUpdaterMustLeave(t *testing.T) {
	t.Parallel()
	gate, team := testbed.SharedGateway(t), testbed.Name("team")
	gate.WritePolicy(t, team+".yaml", "{kind: Namespace, metadata: {name: "+team+"}, spec: {quota: {containers: 2}}}")
	owner := gate.AddUser(t, testbed.Name("owner"), "--namespace", team)
	updater := gate.AddUser(t, testbed.Name("updater"), "--role", "updater", "--namespace", team)
	for _, user := range []*testbed.Client{owner, updater} {
		gate.Run(t, "grant", user.Name, "use", "hostimages", testbed.Image)
	}
	grant := func(subjects string) {
		gate.WritePolicy(t, owner.Name+".yaml", fmt.Sprintf(`
- {kind: ClusterRole, metadata: {name: %[1]s}, rules: [{verbs: [use], resources: [capabilities], resourceNames: [NET_ADMIN]}]}
- {kind: ClusterRoleBinding, metadata: {name: %[1]s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [%[2]s]}
`, owner.Name, subjects))
	}
	grant("{kind: User, name: " + owner.Name + "}")
	plain, router := owner.Sleeper(t, "-v", "data:/data"), owner.Sleeper(t, "--network", "none", "--cap-add", "NET_ADMIN")
	grant("")

	updateLikeWatchtower(t, updater, plain) // at the limit of the quota
	wantLeftAlone(t, gate, updater, router, "NET_ADMIN")
	owner.Docker(t, "stop", "-t", "0", router)
	owner.Refused(t, "NET_ADMIN", "start", router)
	owner.Docker(t, "rm", router)
}

func TestARestarterRestartsOnlyWhatRuns(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw, restarter := gate.Engine.Raw(t), gate.AddUser(t, testbed.Name("autoheal"), "--role", "restarter", "--host-wide")
	web := raw.Sleeper(t, "-p", "127.0.0.81:80:80", "-v", testbed.Files(t, nil)+":/site")
	state := func() string { return raw.Docker(t, "inspect", "-f", "{{.State.Status}} {{.State.StartedAt}}", web) }

	before := state()
	id := restarter.Docker(t, "ps", "-q", "--no-trunc", "--filter", "name="+web)
	restarter.Docker(t, "restart", "-t", "0", id)
	if after := state(); after == before {
		t.Errorf("not restarted: %s", after)
	}
	// It was listed as running, and is then paused or stopped.
	for _, command := range [][]string{{"pause", web}, {"stop", "-t", "0", web}} {
		raw.Docker(t, command...)
		restarter.Refused(t, "low-ports", "restart", "-t", "0", id)
	}
	if restarts := gate.Engine.Saw("POST", id+"/restart"); len(restarts) != 1 {
		t.Errorf("the daemon saw %q", restarts)
	}
}

package integration

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// The daemon fills an empty volume from the image even if the container mounts it read-only.
func TestCoreAReadOnlyGrantIsNotFilledFromAnImage(t *testing.T) {
	t.Parallel()
	gate, dir := testbed.SharedGateway(t), testbed.Files(t, nil)
	user := hostWideEditor(t, gate)
	gate.Run(t, "grant", user.Name, "use", "hostpaths/readonly", dir)
	for _, flags := range []string{"bind", "bind,ro,rw", "bind,ro"} {
		result := user.Try(t, runWith(`--mount src=`+testbed.Name("lent")+`,dst=/bin,readonly,volume-opt=type=none,"volume-opt=o=`+flags+`",volume-opt=device=`+dir, "true")...)
		if refused := strings.Contains(result.Stderr, `needs hostpaths "`); refused == (flags == "bind,ro") {
			t.Errorf("o=%s: %v", flags, result)
		}
		if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
			t.Fatalf("o=%s left %d files on the host: %v", flags, len(files), err)
		}
	}
}

// The daemon runs the host's ps, and keeps the rows that have the container's process IDs under
// the heading PID. A column of several words moves another value under that heading.
func TestCoreTopListsOnlyTheContainersProcesses(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "cgroups, which docker top needs")
	gate := testbed.SharedGateway(t)
	user := hostWideEditor(t, gate)
	own := user.Sleeper(t, "--network", "none")
	for _, args := range []string{"", "aux", "-eo pid,user,args"} {
		if out := user.Docker(t, strings.Fields("top "+own+" "+args)...); !strings.Contains(out, "sleep") {
			t.Errorf("top %s: %s", args, out)
		}
	}
	shifted := []string{"top", own, "-o", "lstart,pid"}
	user.Refused(t, `needs privileges "host-pid"`, shifted...)
	gate.Engine.NeverSaw(t, "/top", "lstart")
	gate.Run(t, "grant", user.Name, "use", "privileges", "host-pid")
	user.Refused(t, "Unexpected pid", shifted...) // the daemon's own words
}

// Inspect knows the Swarm's networks by name. Joining looks among the host's own first, where the
// same text is the start of an ID.
func TestANetworksNameDoesNotLeadToAnotherNetworksID(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	raw, user := engine.Raw(t), hostWideEditor(t, testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine}))
	raw.Docker(t, "swarm", "init", "--advertise-addr", engine.IP)
	name := raw.Docker(t, "network", "create", "--driver", "macvlan", "--opt", "parent=eth0", "lan")[:8]

	early := user.Docker(t, "create", testbed.Image, "true")
	user.Docker(t, "network", "create", name)
	raw.Docker(t, "network", "connect", name, early)
	user.Docker(t, "network", "rm", name)
	user.Docker(t, "network", "create", "--driver", "overlay", "--attachable", name)

	own := user.Sleeper(t)
	if reply := user.Do(t, "POST", "/networks/"+name+"/connect", `{"Container":"`+own+`"}`); reply.Status != http.StatusForbidden {
		t.Errorf("%v; on the macvlan network: %s", reply, raw.Docker(t, "network", "inspect", "--format", "{{len .Containers}}", "lan"))
	}
	user.Refused(t, `the start of the ID of the network "lan"`, "start", early)

	user.Docker(t, "network", "create", "facade")
	user.Docker(t, "run", "--rm", "--network", "facade", testbed.Image, "true")
}

func TestCoreAContainerIsMadeOfTheImageThatAPolicyRead(t *testing.T) {
	gate, hostWide := withExample(t, "non-root")
	for _, user := range []*testbed.Client{hostWide, gate.AddUser(t, testbed.Name("tenant"))} {
		gate.Run(t, "grant", user.Name, "use", "hostimages", testbed.Image)
		image, name := testbed.Name("app"), testbed.Name("pinned")
		base := user.Docker(t, "create", "--network", "none", "--user", "1000", testbed.Image)
		id := user.Docker(t, "commit", base, image)
		pinned := user.Docker(t, "create", "--network", "none", "--name", name, image)
		if got := gate.Engine.Raw(t).Docker(t, "inspect", "--format", "{{.Config.Image}}", base, pinned); got != testbed.Image+"\n"+id {
			t.Errorf("%s's containers are stored with the images %q", user.Name, got)
		}
		wantLines(t, "the image that was sent", user.Docker(t, "inspect", "--format", "{{.Config.Image}}", name), image)
		user.Docker(t, "rm", base, name)
	}
}

func TestPolicySeesExistingObjectsAsTheirNamespaceDoes(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"p.yaml": `
- kind: ValidatingAdmissionPolicy
  metadata: {name: show}
  spec:
    matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers, containers/exec]}]}
    validations:
    - expression: request.subResource == ''
      messageExpression: "[oldObject.Name, oldObject.Config.Image, oldObject.HostConfig.NetworkMode, oldObject.Mounts[0].Name].join(' ').upperAscii()"
    - expression: request.name != 'shown'
      messageExpression: >-
        (named.images[0].RepoTags + named.volumes.map(v, v.Name) + named.containers.map(c, c.Name) + named.networks.map(n, n.Name)).join(' ').upperAscii()
- {kind: ValidatingAdmissionPolicyBinding, metadata: {name: show}, spec: {policyName: show, validationActions: [Deny]}}`}})
	alice := gate.AddUser(t, testbed.Name("tenant"))
	gate.Run(t, "grant", alice.Name, "use", "hostimages", testbed.Image)
	alice.Docker(t, "commit", alice.Docker(t, "create", "--name", "base", "--network", "none", testbed.Image), "app:1")
	alice.Docker(t, "network", "create", "back")
	defer alice.Docker(t, "network", "rm", "back")
	alice.Docker(t, "create", "--name", "web", "--network", "back", "-v", "data:/d", "app:1")
	defer alice.Docker(t, "rm", "web", "base")

	// Refusals have their stored names mapped too, which upper case prevents.
	alice.Refused(t, ": /WEB APP:1 BACK DATA", "exec", "web", "true")
	alice.Refused(t, ": APP:1 DATA /WEB BACK", "create", "--name", "shown", "--network", "back", "-v", "data:/d", "--volumes-from", "web", "app:1")
}

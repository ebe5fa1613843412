package integration

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// withExample starts a gateway with one of the shipped admission policies, and adds an editor.
func withExample(t *testing.T, example string, userFlags ...string) (*testbed.Gateway, *testbed.Client) {
	t.Helper()
	t.Parallel()
	text, err := os.ReadFile(testbed.RepoFile(fmt.Sprintf("configs/admission/%s/policy/%[1]s.yaml", example)))
	testbed.Check(t, err)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"example.yaml": string(text)}})
	return gate, gate.AddUser(t, "alice", append([]string{"--role", "edit", "--host-wide"}, userFlags...)...)
}

// refuseCreate checks that a container with the flags and image is refused, and never reaches the engine.
func refuseCreate(t *testing.T, gate *testbed.Gateway, user *testbed.Client, want string, args ...string) {
	t.Helper()
	name := testbed.Name("refused")
	user.Refused(t, want, append([]string{"create", "--name", name}, args...)...)
	gate.Engine.NeverSaw(t, "POST", name)
}

func TestCorePolicyKeepsContainersAndExecsFromRoot(t *testing.T) {
	gate, alice := withExample(t, "non-root")
	refuseCreate(t, gate, alice, "the user is root by default", testbed.Image)
	refuseCreate(t, gate, alice, `the user "00" may be root`, "--user", "00", testbed.Image)

	web := alice.Sleeper(t, "--network", "none", "--user", "1000")
	if id := alice.Docker(t, "exec", web, "id", "-u"); id != "1000" {
		t.Errorf("the exec ran as %s", id)
	}
	marker := testbed.Name("marker")
	alice.Refused(t, "may be root", "exec", "--user", "0:5", web, "echo", marker)
	gate.Engine.NeverSaw(t, "POST", marker)

	// The image has a user and is not on the engine yet, so the CLI must be told to pull it.
	local := testbed.Name("app")
	gate.Engine.Raw(t).Docker(t, "commit", web, local)
	remote := testbed.NewRegistry(t, nil).Seed(t, gate.Engine, local, local+":1")
	if id := alice.Docker(t, "run", "--rm", "--network", "none", "--entrypoint", "id", remote, "-u"); id != "1000" {
		t.Errorf("the image's user is %s", id)
	}
}

func TestPolicyAllowsOnlyListedImages(t *testing.T) {
	gate, alice := withExample(t, "allowed-images")
	other := testbed.Name("other")
	alice.Docker(t, "tag", testbed.Image, other)
	alice.Docker(t, "rm", alice.Docker(t, "create", testbed.Image))
	refuseCreate(t, gate, alice, "the image "+other+" is not allowed", other)
	alice.Refused(t, "is not allowed", "pull", "registry.test/"+other)
	alice.Refused(t, "only by pulling it", "tag", other, "registry.example.com/team/"+other)
	gate.Engine.NeverSaw(t, "POST", "registry.", other)
}

func TestPolicyKeepsLimitsThroughUpdates(t *testing.T) {
	gate, alice := withExample(t, "required-limits")
	refuseCreate(t, gate, alice, "set --pids-limit", "--memory", "64m", "--cpus", "1", testbed.Image)
	id := alice.Docker(t, "create", "--memory", "64m", "--cpus", "1", "--pids-limit", "50", testbed.Image)
	defer alice.Docker(t, "rm", id)
	alice.Docker(t, "update", "--cpus", "0.5", id)
	alice.Refused(t, "set --pids-limit", "update", "--pids-limit", "-1", id)
	alice.Refused(t, "--memory-swap", "update", "--memory-swap", "-1", id)
	if got := alice.Docker(t, "inspect", "-f", "{{.HostConfig.PidsLimit}} {{.HostConfig.NanoCpus}}", id); got != "50 500000000" {
		t.Errorf("the limits are %s", got)
	}
}

func TestPolicyRequiresLabelsOnVolumesToo(t *testing.T) {
	gate, alice := withExample(t, "required-labels")
	data := testbed.Name("data")
	create := []string{"--label=team=a", "--label=cost-centre=1", "-v", data + ":/d", testbed.Image}
	refuseCreate(t, gate, alice, "create each named volume first", create...)
	alice.Refused(t, "add --label cost-centre=VALUE", "volume", "create", create[0], data)
	alice.Docker(t, "volume", "create", create[0], create[1], data)
	alice.Docker(t, "rm", alice.Docker(t, append([]string{"create"}, create...)...))
}

func TestPolicyKeepsEachGroupInItsPortRange(t *testing.T) {
	gate, alice := withExample(t, "port-ranges", "--group", "team-a")
	alice.Docker(t, "rm", alice.Docker(t, "create", "-p", "8010-8011:80-81", "-p", "8020-8030:82", testbed.Image))
	for _, flag := range []string{"-p=80", "-p=8099-8100:80"} {
		refuseCreate(t, gate, alice, "a host port in 8000-8099", flag, testbed.Image)
	}
	refuseCreate(t, gate, alice, "-P lets the daemon choose", "-P", testbed.Image)
}

func TestPolicyConfinesAGroupToLabelledContainers(t *testing.T) {
	gate, ci := withExample(t, "labelled-containers", "--group", "ci")
	raw := gate.Engine.Raw(t)
	job, db := ci.Sleeper(t, "--network", "none", "--label", "owner=ci"), raw.Sleeper(t, "--network", "none")
	if out := ci.Docker(t, "exec", job, "echo", "hi"); out != "hi" {
		t.Errorf("exec printed %q", out)
	}
	const refusal = "only containers with the label owner=ci"
	id := raw.Docker(t, "inspect", "-f", "{{.Id}}", db)
	ci.Refused(t, refusal, "logs", id[:12])
	ci.Refused(t, refusal, "commit", db)
	refuseCreate(t, gate, ci, refusal, "--label", "owner=ci", "--volumes-from", db, testbed.Image)

	var exec struct{ ID string }
	raw.Do(t, "POST", "/containers/"+db+"/exec", `{"Cmd": ["true"]}`).Decode(t, &exec)
	if reply := ci.Do(t, "POST", "/exec/"+exec.ID+"/start", `{"Detach": true}`); reply.Status != http.StatusForbidden || !strings.Contains(reply.Body, refusal) {
		t.Errorf("another's exec: %v", reply)
	}
	gate.Engine.NeverSaw(t, "POST", exec.ID)
}

func TestCorePolicyWarnsTheCLIAndTheAuditLog(t *testing.T) {
	t.Parallel()
	const policy = `
kind: ValidatingAdmissionPolicy
metadata: {name: tags}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers]}]}
  validations: [{expression: "image(object.Image).tag != 'latest'", message: pin a version}]
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tags}
spec: {policyName: tags, validationActions: [Warn, Audit]}`
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"tags.yaml": policy}})
	admin := gate.Admin(t)
	warns := func() {
		t.Helper()
		result := admin.Try(t, "create", testbed.Image)
		if result.Code != 0 || !strings.Contains(result.Stderr, "WARNING: Validation failed for ValidatingAdmissionPolicy 'tags' with binding 'tags': pin a version") {
			t.Fatal(result)
		}
		admin.Docker(t, "rm", strings.TrimSpace(result.Stdout))
	}
	warns()
	testbed.Eventually(t, "the audit annotation", func() bool { return strings.Contains(gate.Stdout(), "pin a version") })

	// A typo is reported, and the last good policy stays.
	testbed.Check(t, os.WriteFile(gate.PolicyFile("tags.yaml"), []byte(strings.Replace(policy, ".tag", ".tga", 1)), 0o600))
	gate.Reload(t)
	if log := gate.Log(); !strings.Contains(log, "tags.yaml:6: spec.validations[0].expression") {
		t.Errorf("the log lacks the line:\n%s", log)
	}
	warns()
}

func TestPolicySeesANamespacesOwnNamesDefaultsAndParameters(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"team.yaml": fmt.Sprintf(`
- {kind: Namespace, metadata: {name: %[1]s, labels: {tier: small}}, spec: {defaults: {memory: 64Mi}}}
- {kind: ConfigMap, metadata: {name: limits, namespace: %[1]s}, data: {memory: 100m}}
- kind: ValidatingAdmissionPolicy
  metadata: {name: small}
  spec:
    paramKind: {kind: ConfigMap}
    matchConstraints: {resourceRules: [{operations: [CREATE, DELETE], resources: [containers]}]}
    validations:
    - expression: request.verb != 'create' || object.HostConfig.Memory > 0 && object.HostConfig.Memory <= byteSize(params.data.memory)
      messageExpression: "'too much for ' + request.namespace"
    - expression: request.verb != 'delete' || !('keep' in oldObject.Config.Labels)
      messageExpression: "'keeping ' + request.name"
- kind: ValidatingAdmissionPolicyBinding
  metadata: {name: small}
  spec: {policyName: small, validationActions: [Deny], paramRef: {name: limits}, matchResources: {namespaceSelector: {matchLabels: {tier: small}}}}
`, team)}})
	alice := gate.AddUser(t, "alice", "--namespace", team)
	gate.Run(t, "grant", "alice", "use", "hostimages", testbed.Image)
	refuseCreate(t, gate, alice, "too much for "+team, "--memory", "200m", testbed.Image)
	id := alice.Docker(t, "create", "--name", "db", "--network", "none", "--label", "keep", testbed.Image)
	alice.Refused(t, "keeping db", "rm", id[:12])
	// The selector exempts no host-wide call, and this one has no parameters.
	gate.Admin(t).Refused(t, "no ConfigMap holds the parameters", "rm", id)
	gate.Engine.NeverSaw(t, "DELETE", id)
	gate.Engine.Raw(t).Docker(t, "rm", id)
}

func TestPolicyJudgesServicesAndTheirRollbacks(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(testbed.RepoFile("configs/admission/non-root/policy/non-root.yaml"))
	testbed.Check(t, err)
	daemon := testbed.NewEngine(t, testbed.EngineOptions{})
	raw := daemon.Raw(t)
	raw.Docker(t, "swarm", "init", "--advertise-addr", daemon.IP)
	service := func(name string, flags ...string) []string {
		return slices.Concat([]string{"service", "create", "--detach", "--no-resolve-image", "--replicas=0", "--name", name}, flags, []string{testbed.Image})
	}
	raw.Docker(t, service("old")...)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: daemon, Policy: map[string]string{"p.yaml": strings.Replace(string(text), "[Deny]", "[Warn]", 1)}})
	admin := gate.Admin(t)
	if result := admin.Try(t, service("warned")...); result.Code != 0 || !strings.Contains(result.Stderr, "root by default") {
		t.Errorf("no warning: %v", result)
	}

	gate.WritePolicy(t, "p.yaml", string(text))
	admin.Refused(t, "root by default", service("refused")...)
	daemon.NeverSaw(t, "POST", "refused")
	admin.Docker(t, "service", "update", "--detach", "--user", "1000", "old")
	admin.Refused(t, "may be root", "service", "update", "--detach", "--user", "0", "old")
	admin.Refused(t, "root by default", "service", "rollback", "--detach", "old")
	daemon.NeverSaw(t, "POST", "rollback=previous")
}

package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// Only Engine 29 knows build policies and a step's limits. On the others these builds pass without them.

func TestCoreBuildPoliciesSeePlainNamesAndGainNoRights(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	for _, user := range []*testbed.Client{buildUser(t, gate), hostWideEditor(t, gate)} {
		good, bad := testbed.Name("good"), testbed.Name("bad")
		withBuildKit.build(t, user, markedImage, "--label", "made=here", "-t", good, "-t", bad).OK(t)
		build := func(dockerfile string) *testbed.Cmd {
			return user.Command("build", ".").WithEnv("DOCKER_BUILDKIT=1").In(testbed.Files(t, map[string]string{"Dockerfile": dockerfile, "Dockerfile.rego": `package docker
default allow := false
allow if input.local
allow if input.http
allow if { input.image.repo == "` + good + `"; input.image.labels.made == "here" }
decision := {"allow": allow, "deny_msg": ["only good images"]}`}))
		}
		build("FROM " + good + "\nRUN true").OK(t)
		build("FROM "+good+"\nADD http://gateway.test:1/a /").Fails(t, "remote-fetch")
		if refused := build("FROM " + bad).Run(t); testbed.EngineVersion() == "29" && !strings.Contains(refused.Stderr, "only good images") {
			t.Errorf("the policy had no effect: %v", refused)
		}
	}
}

func TestCoreBuildKitStepsGetTheNamespacesMemoryLimit(t *testing.T) {
	t.Parallel()
	gate, team := testbed.SharedGateway(t), testbed.Name("team")
	gate.WritePolicy(t, team+".yaml", "kind: Namespace\nmetadata: {name: "+team+"}\nspec: {defaults: {memory: 64Mi}}")
	user := gate.AddUser(t, testbed.Name("dev"), "--namespace", team)
	gate.Run(t, "grant", user.Name, "use", "hostimages", testbed.Image)
	limit := buildKitOutput(t, user, "FROM busybox\nRUN cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes >/out; : "+team)
	if limited := strings.TrimSpace(limit) == "67108864"; limited != (testbed.EngineVersion() == "29") {
		t.Errorf("the step's limit is %q", limit)
	}
}

func TestABuildPolicyPinsABase(t *testing.T) {
	t.Parallel()
	gate, registry, mark := testbed.SharedGateway(t), testbed.NewRegistry(t, nil), testbed.Name("base")
	raw, user := gate.Engine.Raw(t), buildUser(t, gate)
	loadImage(t, raw, "pinned"+mark, mark+":1")
	loadImage(t, raw, "moved"+mark, mark+":2")
	base := registry.Seed(t, gate.Engine, mark+":1", "base:1")
	var pinned struct{ Descriptor struct{ Digest string } }
	raw.Do(t, "GET", "/distribution/"+base+"/json", "").Decode(t, &pinned)
	registry.Seed(t, gate.Engine, mark+":2", "base:1")
	user.Command("build", "--tag", "app", ".").In(testbed.Files(t, map[string]string{"Dockerfile": "FROM " + base, "Dockerfile.rego": `package docker
allow if input.local
allow if pin_image(input.image, "` + pinned.Descriptor.Digest + `")
decision := {"allow": allow}`})).OK(t)
	want := "moved"
	if testbed.EngineVersion() == "29" {
		want = "pinned"
	}
	wantLines(t, "the base", markOf(t, user, "app"), want+mark)
}

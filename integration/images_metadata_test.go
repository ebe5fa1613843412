package integration

import (
	"fmt"
	"strings"
	"testing"

	"dockgate/engine"
	"dockgate/integration/testbed"
)

func TestAnImageWithTooMuchMetadataIsRefusedByEveryRoute(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		const refusal = "more than the limit of 512 KiB"
		raw, registry := gate.Engine.Raw(t), testbed.NewRegistry(t, nil)
		mark := testbed.Name("large")
		labels := func(size int) string { return fmt.Sprintf(`{%q:%q}`, mark, strings.Repeat("x", size)) }
		loadLayers(t, raw, mark+":seed", 1, 16, labels(engine.MaxMetadata)).OK(t)
		published := registry.Seed(t, gate.Engine, mark+":seed", "large:1")
		raw.Docker(t, "rmi", mark+":seed")

		for _, user := range []*testbed.Client{newTenant(t, gate, "alice").Client, hostWideEditor(t, gate)} {
			user.Refused(t, refusal, "pull", published)
			if result := loadLayers(t, user, mark+":1", 1, 16, labels(engine.MaxMetadata)).Run(t); !strings.Contains(result.Stderr, refusal) {
				t.Errorf("load: %.300s", result)
			}
			loadLayers(t, user, mark+":1", 1, 16, labels(engine.MaxMetadata-50_000)).OK(t)
			box := user.Docker(t, "create", "--network", "none", mark+":1")
			user.Refused(t, refusal, "commit", "--change", "LABEL more="+strings.Repeat("x", 60_000), box, mark+":2")
			user.Refused(t, refusal, "commit", "--change", "LABEL more="+strings.Repeat("x", 60_000), box)
			user.Docker(t, "commit", box, mark+":2")
			user.Docker(t, "rm", box)
			user.Docker(t, "rmi", mark+":2", mark+":1")
			wantLines(t, "what is left", listImages(t, raw, "--quiet", "--all", "--filter", "label="+mark))
		}
	})
}

func TestCoreAUsedImageKeepsItsNamesThroughTheHostsPrune(t *testing.T) {
	t.Parallel()
	var atRegistry trap
	daemon := testbed.NewEngine(t, testbed.EngineOptions{})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: daemon})
	raw, alice, bob := daemon.Raw(t), gate.AddUser(t, "alice"), gate.AddUser(t, "bob")
	for _, c := range []*testbed.Client{raw, alice, bob} {
		loadImage(t, c, "shared", "app:latest")
		loadImage(t, c, "unused", "unused:1")
		c.Docker(t, "create", "--network", "none", "app")
	}
	loadImage(t, bob, "forced", "forced:1", "forced:2")
	bob.Docker(t, "create", "--network", "none", "forced:1")
	bob.Docker(t, "rmi", "forced:1")
	old := loadImage(t, bob, "old", "moved:1")
	bob.Docker(t, "create", "--network", "none", "moved:1")
	loadImage(t, bob, "new", "moved:1")
	pushed := inFrontOf(t, testbed.NewRegistry(t, nil), atRegistry.check) + "/app:1"
	gate.Run(t, "grant", "alice", "use", "repositories")
	hosts := loadImage(t, raw, "hosts", pushed)
	raw.Docker(t, "create", "--network", "none", pushed)
	loadImage(t, alice, "alices", pushed)
	push := atRegistry.catch(t, "PUT", "/manifests/", alice.Command("push", pushed))

	raw.Docker(t, "image", "prune", "--all", "--force")
	push.Kill()
	has := func(c *testbed.Client, name, id string) func() bool {
		return func() bool { return strings.Contains(c.Do(t, "GET", "/images/"+name+"/json", "").Body, `"Id":"`+id) }
	}
	for _, c := range []*testbed.Client{raw, alice, bob} {
		testbed.Eventually(t, "the used image to have its name", has(c, "app", "sha256:"))
		c.Refused(t, "No such image", "image", "inspect", "unused:1")
	}
	testbed.Eventually(t, "the host's tag to be back after the push", has(raw, pushed, hosts))
	testbed.Eventually(t, "the push to leave no container", func() bool { return !strings.Contains(raw.Docker(t, "ps", "--all"), "dockgate-push") })
	bob.Refused(t, "No such image", "image", "inspect", "forced:1")
	if has(bob, "moved:1", old)() {
		t.Error("a tag went back to the image that it had been moved from")
	}

	gate.Stop(t)
	raw.Docker(t, "image", "prune", "--all", "--force")
	gate.Start(t)
	testbed.Eventually(t, "the name to be back after a prune with no gateway", has(alice, "app", "sha256:"))
}

func TestACommitGivesTheImageTheLabelsThatTheUserSent(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	const project = `sh"op $HOME\`
	box := alice.Docker(t, "create", "--network", "none", "--label", engine.ProjectLabel+"="+project, testbed.Image)
	label := func(flags ...string) string {
		id := alice.Docker(t, append(append([]string{"commit"}, flags...), box)...)
		return alice.Docker(t, "image", "inspect", "-f", `{{index .Config.Labels "`+engine.ProjectLabel+`"}}`, id)
	}
	if got := label(); got != project {
		t.Errorf("the image has the project %q", got)
	}
	wantLines(t, "a label of the commit's own", label("--change", "LABEL "+engine.ProjectLabel+"=other"), "other")
}

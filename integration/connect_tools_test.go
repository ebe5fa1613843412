package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// laptopsToolRegistry is apart from that of socketGateway, whose host-wide users would see a tag come and go during a pull through another gateway.
var laptopsToolRegistry testbed.Shared[toolRegistry]

// connectedToolUser is a user with no grant. Their tools must run on the laptop.
func connectedToolUser(t *testing.T) (toolUser, *testbed.Laptop) {
	t.Helper()
	testbed.Require(t, "testcontainers")
	engine := socketGateway(t).Engine
	registry := laptopsToolRegistry.Get(t, func(t testing.TB) *toolRegistry { return newToolRegistry(t, engine) })
	laptop := connectedLaptop(t)
	return toolUser{laptop.Client, remoteGateway(t), registry}, laptop
}

func TestTestcontainersWorksThroughConnect(t *testing.T) {
	t.Parallel()
	user, laptop := connectedToolUser(t)
	program := laptop.On(user.testcontainers(t))
	wantLines(t, "the program's output", program.OK(t), "done")
	testbed.Eventually(t, "the reaper removes the container", func() bool {
		return user.Docker(t, "ps", "-aq", "--filter", "label=program="+user.Name) == ""
	})
}

func TestADevContainerWorksThroughConnect(t *testing.T) {
	t.Parallel()
	user, laptop := connectedToolUser(t)
	source := testbed.Files(t, map[string]string{
		"README.md":                       "readme of " + user.Name,
		".devcontainer/devcontainer.json": `{"image": "` + user.registry.job + `", "postCreateCommand": "cp README.md created"}`,
	})
	// With a fresh copy of its list of advisories, the CLI does not download one.
	cache := testbed.Files(t, map[string]string{"devcontainercli-root/control-manifest.json": "{}"})
	user.Docker(t, "pull", user.registry.job)
	script := "devcontainer up --workspace-folder . && devcontainer exec --workspace-folder . cat README.md"
	output := laptop.On(user.shell(t, script)).In(source).WithEnv("TMPDIR=" + cache).OK(t)
	if !strings.HasSuffix(output, "readme of "+user.Name) {
		t.Errorf("up and exec printed:\n%s", output)
	}
	// The CLI runs its commands in one shell that stays open, so no exec ends with this one.
	testbed.Eventually(t, "the file that the container wrote", func() bool { return textOf(source+"/created") == "readme of "+user.Name })
}

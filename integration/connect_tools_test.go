package integration

import (
	"testing"

	"dockgate/integration/testbed"
)

// connectedToolUser is a user with no grant. Their tools must run on the laptop.
func connectedToolUser(t *testing.T) (toolUser, *testbed.Laptop) {
	t.Helper()
	registry := toolImages(t, socketGateway(t).Engine)
	laptop := connectedLaptop(t)
	return toolUser{laptop.Client, remoteGateway(t), registry}, laptop
}

func TestTestcontainersWorksThroughConnect(t *testing.T) {
	t.Parallel()
	user, laptop := connectedToolUser(t)
	program := laptop.On(user.node(t, "testcontainers.js")).WithEnv("RYUK_CONTAINER_IMAGE=" + user.registry.reaper)
	wantLines(t, "the program's output", program.OK(t), "done")
	testbed.Eventually(t, "the reaper removes the container", func() bool {
		return user.Docker(t, "ps", "-aq", "--filter", "label=program="+user.Name) == ""
	})
}

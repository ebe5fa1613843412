package integration

import (
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
)

// node prepares one of the programs in testdata/node. Each checks its own results, and prints "done" at its end.
func (u toolUser) node(t *testing.T, program string) *testbed.Cmd {
	t.Helper()
	return u.command(t, "node", testbed.RepoFile("integration/testdata/node/"+program), u.registry.busybox, u.Name)
}

// testcontainers prepares that program. Without the label, a host-wide run would share another run's reaper.
func (u toolUser) testcontainers(t *testing.T) *testbed.Cmd {
	t.Helper()
	return u.node(t, "testcontainers.js").WithEnv("RYUK_CONTAINER_IMAGE="+u.registry.reaper, "TESTCONTAINERS_RYUK_TEST_LABEL=true")
}

func TestDockerodeDoesEverydayWork(t *testing.T) {
	inBothScopes(t, "edit", func(t *testing.T, user toolUser) {
		wantLines(t, "the program's output", user.node(t, "dockerode.js").OK(t), "done")
	})
}

func TestTestcontainersForNodeRunsAndIsReaped(t *testing.T) {
	inBothScopes(t, "ci-runner", func(t *testing.T, user toolUser) {
		wantLines(t, "the program's output", user.testcontainers(t).OK(t), "done")

		testbed.Eventually(t, "the reaper removes the container, the network and the image", func() bool {
			containers := user.Docker(t, "ps", "-aq", "--filter", "label=program="+user.Name)
			networks := user.Docker(t, "network", "ls", "-q", "--filter", "name=^"+user.Name+"$")
			return containers+networks+user.Docker(t, "images", "-q", user.Name) == ""
		})
		awaitEvent(t, user.gate.Stdout, "a removal by the reaper's container", func(e *audit.Event) bool {
			return e.Verb == "delete" && e.User.Username == user.Name && e.User.Extra[audit.ContainerKey] != nil
		})
	})
}

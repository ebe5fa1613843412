package integration

import (
	"fmt"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// One job, from its build to its clean-up, in which no call may be refused: clients hide some
// refusals, and meet others only after they have pushed or removed something.
func TestAWholeJobRunsUnderCIRunner(t *testing.T) {
	t.Parallel()
	registry := testbed.NewRegistry(t, nil)
	for _, place := range []string{"--host-wide", "--namespace=" + testbed.Name("jobs")} {
		t.Run(strings.Split(place, "=")[0], func(t *testing.T) {
			t.Parallel()
			gate := testbed.SharedGateway(t)
			if place == "--host-wide" { // the daemon runs one prune at a time, and every gateway reacts to one of images
				gate = testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{})})
			}
			job := testbed.Name("job")
			user := gate.AddUser(t, job, "--role", "ci-runner", place)
			image := registry.Host + "/" + job
			gate.Run(t, "grant", job, "use", "hostimages", testbed.Image)
			gate.Run(t, "grant", job, "use", "repositories", image)

			withBuildKit.build(t, user, "FROM "+testbed.Image+"\nCOPY mark /mark", "--push", "-t", image).OK(t)
			wantAll(t, user.Docker(t, "history", "--no-trunc", image), "COPY mark /mark")

			project := testbed.Files(t, map[string]string{"compose.yaml": fmt.Sprintf(`services:
  web: {image: %q, command: [sleep, "600"], environment: [RELEASE], labels: [job=%s], stop_grace_period: 0s, network_mode: none}
`, image, job)})
			for _, release := range []string{"1", "2"} {
				user.Command("compose", "-p", job, "up", "-d", "--pull", "never").In(project).WithEnv("RELEASE=" + release).OK(t)
			}
			web := job + "-web-1"
			wantAll(t, user.Docker(t, "exec", web, "env"), "RELEASE=2")
			user.Docker(t, "restart", web)
			wantAll(t, user.Docker(t, "top", web), "sleep 600")
			wantAll(t, namesInStats(t, user, web), web)
			user.Docker(t, "pause", web)
			user.Docker(t, "unpause", web)
			user.Docker(t, "diff", web)
			user.Docker(t, "commit", web, job)
			user.Docker(t, "stop", web)

			for _, kind := range []string{"container", "network", "volume", "image"} {
				user.Docker(t, kind, "prune", "-f", "--filter", "label=job="+job)
			}
			wantAll(t, strings.ToLower(user.Try(t, "inspect", web).Stderr), "no such object")
			wantNoRefusal(t, gate, job)
		})
	}
}

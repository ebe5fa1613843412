package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestMonitoringInspectsImagesAndServicesButSeesNoEnvironment(t *testing.T) {
	t.Parallel()
	node := testbed.NewSwarm(t, testbed.EngineOptions{}, "manager")[0]
	gate, raw := testbed.NewGateway(t, testbed.GatewayOptions{Engine: node}), node.Raw(t)
	user := gate.AddUser(t, "dashboard", "--role", "monitoring", "--host-wide")
	raw.Sleeper(t, "--network", "none")
	raw.Docker(t, "service", "create", "--detach", "--no-resolve-image", "--replicas=0", "--name=web", "-e", "TOKEN=hunter2", testbed.Image)

	// Glances reads each container's image, and Homepage a service and its tasks.
	seen := user.Python(`print([c.image.tags for c in client.containers.list()])
service = client.services.get("web")
print(service.attrs, service.tasks())`).OK(t)
	wantAll(t, seen, testbed.Image, "TOKEN=")
	if strings.Contains(seen, "hunter2") {
		t.Errorf("saw an environment value: %s", seen)
	}
	wantNoRefusal(t, gate, user.Name)
	user.Refused(t, "cannot delete", "service", "rm", "web")
	node.NeverSaw(t, "DELETE", "/services/")
}

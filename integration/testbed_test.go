package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// Many tests rest on NeverSaw, which would pass for ever if the engine's log changed its form.
func TestCoreEngineRecordsRequests(t *testing.T) {
	t.Parallel()
	engine, name := testbed.SharedEngine(t), testbed.Name("recorded")
	raw := engine.Raw(t)
	if version := raw.Docker(t, "version", "--format", "{{.Server.Version}}"); !strings.HasPrefix(version, engine.Version+".") {
		t.Errorf("the cache holds Engine %s in place of %s", version, engine.Version)
	}
	raw.Docker(t, "volume", "create", name)
	raw.Docker(t, "volume", "rm", name)
	for _, parts := range [][]string{{"POST /", `"Name":"` + name + `"`}, {"DELETE /v1.", "/volumes/" + name}} {
		if seen := engine.Saw(parts...); len(seen) != 1 {
			t.Errorf("requests with %q: got %q, want one", parts, seen)
		}
	}
}

func TestCoreEngineHasTheImageStoreOfANewInstall(t *testing.T) {
	t.Parallel()
	engine := testbed.SharedEngine(t)
	status := engine.Raw(t).Docker(t, "info", "--format", "{{.DriverStatus}}")
	containerd := strings.Contains(status, "io.containerd.snapshotter")
	if containerd != (engine.Version == "29") || containerd != engine.ContainerdStore() {
		t.Errorf("Engine %s has the storage %s", engine.Version, status)
	}
}

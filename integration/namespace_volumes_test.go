package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// The daemon makes a volume with no label for each declared path that it does not find among the
// mounts, spelled just so.
func TestCoreAnImagesVolumesHaveAnOwnerHoweverTheyAreSpelled(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	alice, _ := tenantWithQuota(t, gate, "{quota: {volumes: 1}}")
	base := alice.Docker(t, "create", "--network", "none", testbed.Image)
	for image, declared := range map[string]string{"relative": "data", "absolute": "/data", "above": "../data", "root": "/"} {
		alice.Docker(t, "commit", "--change", "VOLUME "+declared, base, image)
	}
	for _, image := range []string{"above", "root"} {
		alice.Refused(t, "its path must be below /", "create", "--name", image, image)
		gate.Engine.NeverSaw(t, "POST", alice.prefix+image)
	}
	const mounted = "{{range .Mounts}}{{.Name}} {{end}}"
	for _, c := range [][2]string{
		{"relative touch /data/kept", "rm job"},
		{"relative touch /data/kept", "container prune -f"},
		{"--tmpfs /data relative true", "rm job"},
		{"--tmpfs /data/ absolute true", "rm job"},
	} {
		alice.Docker(t, strings.Fields("run --name job --network none "+c[0])...)
		made, own := raw.Docker(t, "inspect", "-f", mounted, alice.prefix+"job"), alice.Docker(t, "volume", "ls", "-q")
		alice.Docker(t, strings.Fields(c[1])...)
		for name := range strings.FieldsSeq(made) {
			if left := raw.Try(t, "volume", "inspect", name).Code == 0; left != (name == own) {
				t.Errorf("%q: the volume %s is left: %v; alice's is %q", c, name, left, own)
			}
		}
		if strings.Contains(c[0], "kept") {
			alice.Refused(t, "volumes: requested 1, used 1", "create", "relative")
			alice.Docker(t, "run", "--rm", "--network", "none", "-v", own+":/v", testbed.Image, "ls", "/v/kept")
		}
		alice.Docker(t, "volume", "prune", "-f")
	}

	// Nothing is on top of it in a container that the host made, so there it holds the data.
	raw.Do(t, "POST", "/containers/create?name="+alice.prefix+"hosts", `{"Image":"busybox","Volumes":{"data":{}}}`)
	hosts := raw.Docker(t, "inspect", "-f", mounted, alice.prefix+"hosts")
	alice.Docker(t, "rm", "hosts")
	raw.Docker(t, "volume", "rm", hosts)
}

package integration

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// A read changes nothing, so dying before each change to the images covers every point of a build.
func TestAKilledGatewayLeavesNoBuiltImageWithoutAnOwner(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		builder dockerBuilder
		store   func(*testing.T) *testbed.Gateway
		flags   []string
	}{
		"classic":    {withClassic, func(t *testing.T) *testbed.Gateway { return testbed.SharedGateway(t) }, nil},
		"buildkit":   {withBuildKit, func(t *testing.T) *testbed.Gateway { return testbed.SharedGateway(t) }, nil},
		"containerd": {withBuildKit, containerdBuildGateway, []string{"-t", "app"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			engine := c.store(t).Engine
			forward := engine.Relay(t)
			var changesLeft atomic.Int32
			var victim atomic.Pointer[testbed.Process]
			upstream := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/images/") && changesLeft.Add(-1) == 0 {
					victim.Load().Kill()
					return
				}
				forward.ServeHTTP(w, r)
			}))
			gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + upstream})
			raw := engine.Raw(t)
			for point := int32(1); ; point++ {
				user := gate.AddUser(t, testbed.Name("dev"))
				victim.Store(gate.Process)
				changesLeft.Store(point)
				result := c.builder.build(t, user, "FROM scratch\nLABEL by="+user.Name, c.flags...).Run(t)
				killed := changesLeft.Swap(0) <= 0
				if killed {
					gate.Start(t)
				} else if result.Code != 0 || point < 3 {
					t.Fatalf("at change %d: %v", point, result)
				}
				for id := range strings.FieldsSeq(listImages(t, raw, "-aq", "--no-trunc", "--filter", "label=by="+user.Name)) {
					own := "dockgate.invalid/" + user.Name + "/"
					testbed.Eventually(t, "the image to have only its lasting names", func() bool {
						tags := strings.Fields(raw.Docker(t, "image", "inspect", "-f", `{{join .RepoTags " "}}`, id))
						return len(tags) > 0 && !slices.ContainsFunc(tags, func(tag string) bool {
							return tag != own+"id:"+strings.TrimPrefix(id, "sha256:") && tag != own+"docker.io/library/app:latest"
						})
					})
				}
				if !killed {
					return
				}
			}
		})
	}
}

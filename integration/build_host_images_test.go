package integration

import (
	"encoding/json"
	"strings"
	"testing"

	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/client/llb"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
)

func TestABuildOnAHostImageIsAudited(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	for _, builder := range []dockerBuilder{withBuildKit, withClassic} {
		user := buildUser(t, gate)
		builder.build(t, user, markedImage).OK(t)
		awaitEvent(t, gate.Stdout, "the use of the host's image", func(e *audit.Event) bool {
			text, err := json.Marshal(e)
			return err == nil && containsEvery(string(text), `"`+user.Name+`"`, `"builds"`, "hostimages", testbed.Image)
		})
	}
}

func TestAnOpenTunnelFollowsTheGrantsOfHostImages(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := gate.AddUser(t, testbed.Name("dev"))
	// The registry is empty, so only the host has this image.
	name := testbed.NewRegistry(t, nil).Host + "/base:1"
	gate.Engine.Raw(t).Docker(t, "tag", testbed.Image, name)
	steps, err := llb.Image(name).Marshal(t.Context())
	testbed.Check(t, err)
	builder := control.NewControlClient(openTunnel(t, user))
	solve := func() error {
		_, err := builder.Solve(t.Context(), &control.SolveRequest{Ref: testbed.Name("job"), Definition: steps.ToPB()})
		return err
	}
	wantCallRefused(t, "before the grant", solve(), "not found")

	policy := user.Name + "-base.yaml"
	gate.WritePolicy(t, policy, strings.NewReplacer("USER", user.Name, "IMAGE", name).Replace(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: USER-base}
rules: [{verbs: [use], resources: [hostimages], resourceNames: ["IMAGE"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: USER-base}
subjects: [{kind: User, name: USER}]
roleRef: {kind: ClusterRole, name: USER-base}
`))
	testbed.Check(t, solve())
	gate.WritePolicy(t, policy, "")
	wantCallRefused(t, "after the grant", solve(), "not found")
}

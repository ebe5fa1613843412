package integration

import (
	"os"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestHalfAPolicyFileGrantsNothing(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	user := gate.AddUser(t, "bob", "--role", "none")
	mine, other := testbed.Name("mine"), testbed.Name("other")
	file, err := os.Create(gate.PolicyFile("slow.yaml"))
	testbed.Check(t, err)
	_, err = file.WriteString(`kind: ClusterRoleBinding
metadata: {name: slow}
roleRef: {kind: ClusterRole, name: slow}
subjects: [{kind: User, name: bob}]
---
kind: ClusterRole
metadata: {name: slow}
rules:
- verbs: [get]
  resources: [volumes]
`)
	testbed.Check(t, err)
	gate.Reload(t)
	wantAll(t, gate.Log(), "slow.yaml: the file is still being written")
	user.Refused(t, "forbidden", "volume", "inspect", other)

	_, err = file.WriteString("  resourceNames: [" + mine + "]\n")
	testbed.Check(t, err)
	testbed.Check(t, file.Close())
	testbed.Eventually(t, "the whole rule", func() bool {
		return strings.Contains(user.Try(t, "volume", "inspect", mine).Stderr, "no such volume")
	})
	user.Refused(t, "forbidden", "volume", "inspect", other)
	gate.Engine.NeverSaw(t, other)
}

func TestCleaningAMisspeltNamespaceFails(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	gate.Run(t, "init")
	name := testbed.Name("erin")
	gate.Run(t, "user", "add", name)
	gate.Command("namespace", "clean", name+"x", "--yes").Fails(t, `did you mean "`+name+`"`)
	gate.Run(t, "namespace", "clean", name, "--yes")
}

package integration

import (
	"os"
	"testing"

	"dockgate/integration/testbed"
)

func TestAnUnknownKeyOrAMissingPolicyStopsTheStart(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	gate.Stop(t)
	testbed.Check(t, os.WriteFile(gate.PolicyFile("chain.yaml"), []byte("kind: AuthorizationConfiguration\nauthorisers: [{type: AlwaysDeny}]\n"), 0o600))
	gate.Command("serve").Fails(t, `chain.yaml:2: unknown key "authorisers"`)
	testbed.Check(t, os.RemoveAll(gate.PolicyFile("")))
	gate.Command("serve").Fails(t, "policy folder is missing")
}

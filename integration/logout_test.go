package integration

import (
	"testing"

	"dockgate/integration/testbed"
)

// The gateway looks for revoked connections four times a second, and a logout revokes its own.
func TestALogoutOutlastsItsOwnRevocation(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	for range 15 {
		joinBy(t, g, g.Run(t, "invite", testbed.Name("leaver")), "--no-background").dockgate("logout").OK(t)
	}
}

package integration

import (
	"testing"

	"dockgate/integration/testbed"
)

func TestBuildKitHasTheLabsInstructionsForTheLabsSyntax(t *testing.T) {
	t.Parallel()
	user := buildUser(t, testbed.SharedGateway(t))
	const labs = "# syntax=docker/dockerfile:1-labs\n"
	const dockerfile = "FROM busybox AS base\nENV A=1 B=2\nLABEL a=b\nFROM --reset=label base\nENV --unset A PATH\n"
	withBuildKit.build(t, user, labs+dockerfile, "-t", "app").OK(t)
	wantBuilt(t, "the config", user.Docker(t, "image", "inspect", "-f", "{{.Config.Env}}", "app"), "[B=2]")
	withBuildKit.build(t, user, "# syntax=docker/dockerfile:1\n"+dockerfile).Fails(t, "unknown flag")
	withBuildKit.build(t, user, labs+dockerfile+"RUN --network=host :").Fails(t, `privileges "host-network"`)
}

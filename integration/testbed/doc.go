// Package testbed runs the real dockgate binary between real Docker clients and a real Docker engine.
//
//	func TestCoreViewerCannotCreate(t *testing.T) {
//		t.Parallel()
//		gate := testbed.SharedGateway(t)
//		viewer := gate.AddUser(t, testbed.Name("ci"), "--role", "view", "--host-wide")
//		name := testbed.Name("data")
//
//		viewer.Docker(t, "ps")
//		viewer.Refused(t, "cannot create", "volume", "create", name)
//		gate.Engine.NeverSaw(t, "POST", name)
//	}
//
// [Main] moves the test binary into new network, mount and process namespaces. There, the tests, the
// shared engine, gateways, registries and published ports have one loopback; /run and [testing.T.TempDir]
// are empty memory file systems; and /etc may be changed without touching the machine's. Nothing outside
// is reachable, several test binaries can run at once, and all of it ends with the test binary.
//
// Tests whose names start with TestCore also run on Engines 29, 26 and 20.10, and on one with userns-remap.
//
// The pieces:
//
//   - [Engine]: [SharedEngine], or [NewEngine] for another version, other flags, a restart or a Swarm.
//   - [Gateway]: [SharedGateway], or [NewGateway] for a test that changes settings or shared policy.
//   - [Client]: one identity at one endpoint, with the docker CLI, Compose, buildx, docker-py and plain HTTP.
//     It comes from [Gateway.AddUser], [Gateway.Admin] or [Engine.Raw].
//   - [Command] and [Process]: any program, in the foreground or the background.
//   - [NewRegistry], [NewPKI], [Tool], [ServeUnix], [Name], [Port], [Eventually], [Files].
//
// The environment selects what runs:
//
//	DOCKGATE_TEST_ENGINE   28 (the default), 29, 26 or 20.10; or remap or rootless, which are kinds of 28
//	DOCKGATE_TEST_CACHE    the folder that integration/fetch.sh filled
//	CI                     "true" makes a missing engine or tool a failure, not a skip
package testbed

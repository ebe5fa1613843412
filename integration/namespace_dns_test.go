package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// Compose gives each service its name as an alias, on a shared network too, and the daemon asks
// a container's networks in the order of their names.
func TestCoreAliasesOnASharedNetworkDoNotClash(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw, edge := gate.Engine.Raw(t), testbed.Name("edge")
	raw.Docker(t, "network", "create", edge)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	for _, user := range []tenant{alice, bob} {
		gate.Run(t, "grant", user.Name, "use", "hostnetworks", edge)
	}
	bobs := bob.Sleeper(t, "--network", edge, "--network-alias", "db")
	db, web := alice.Sleeper(t, "--network", "bridge"), alice.Sleeper(t)
	alice.Docker(t, "rename", db, "db")
	t.Cleanup(func() { alice.Try(t, "rm", "-f", "db") })
	alice.Docker(t, "network", "connect", "--alias", "web", edge, web)

	const address = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
	resolves := func(user tenant, from, name, want string) {
		t.Helper()
		if got := user.Try(t, "exec", from, "ping", "-c1", "-W1", name); !strings.Contains(got.Stdout, "("+want+")") {
			t.Errorf("%s is not %s: %v", name, want, got)
		}
	}
	resolves(alice, web, "db", alice.Docker(t, "inspect", "-f", address, "db"))
	resolves(alice, web, bob.prefix+"db", bob.Docker(t, "inspect", "-f", address, bobs))
	onEdge := `(index .NetworkSettings.Networks "` + edge + `")`
	resolves(bob, bobs, alice.prefix+"web", alice.Docker(t, "inspect", "-f", "{{"+onEdge+".IPAddress}}", web))
	wantLines(t, "the alias in inspect", alice.Docker(t, "inspect", "-f", "{{index "+onEdge+".Aliases 0}}", web), "web")
}

func TestCoreRenameKeepsWhatTheUserChose(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, port := newTenant(t, gate, "alice"), testbed.Port()
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", alice.Name, "--yes") })
	alice.Docker(t, "network", "create", "back")
	alice.Docker(t, "run", "-d", "--name", "old", "--network", "back", "--network-alias", "chosen", "-p", port+":80", "-p", "81", testbed.Image, "httpd", "-f", "-h", "/etc")
	alice.Docker(t, "rename", "old", "new")
	if ports := alice.Docker(t, "port", "new"); !strings.Contains(ports, "80/tcp -> 127.0.0.1:") || !strings.Contains(ports, "81/tcp") {
		t.Errorf("ports after a rename:\n%s", ports)
	}
	alice.Docker(t, "exec", "new", "sh", "-c", "wget -qO- new/hostname && wget -qO- chosen/hostname && wget -qO- new."+alice.prefix+"back/hostname && ! timeout 1 ping -c1 old")
}

// Compose recreates a container under a temporary name, with the final one as an alias.
func TestARecreateKeepsTheChosenMACAddress(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	const mac = "02:42:ac:11:65:43"
	alice.Docker(t, "network", "create", "back")
	alice.Docker(t, "create", "--name", "temporary", "--network", "back", "--network-alias", "final", "--mac-address", mac, testbed.Image, "cat", "/sys/class/net/eth0/address")
	alice.Docker(t, "rename", "temporary", "final")
	wantLines(t, "the chosen MAC address", alice.Docker(t, "start", "-a", "final"), mac)
}

func TestABridgeThatTheHostRemovedComesBack(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice := newTenant(t, gate, "alice")
	alice.Docker(t, "run", "--name", "job", testbed.Image, "true")
	gate.Engine.Raw(t).Docker(t, "network", "rm", alice.prefix+"bridge")
	alice.Docker(t, "start", "-a", "job")
}

package integration

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func subnetOf(t *testing.T, c *testbed.Client, network string) netip.Prefix {
	t.Helper()
	subnet, err := netip.ParsePrefix(c.Docker(t, "network", "inspect", "-f", "{{(index .IPAM.Config 0).Subnet}}", network))
	testbed.Check(t, err)
	return subnet
}

func TestCoreNetworksOutlastTheStockPools(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "routes that a test can set")
	engine := testbed.NewEngine(t, testbed.EngineOptions{StockPools: true, Flags: []string{"--mtu", "1400", "--ip", "127.0.0.1"}})
	engine.Command("ip", "route", "add", "172.18.7.0/24", "via", testbed.HostIP).OK(t)
	engine.Command("ip", "route", "add", "172.19.0.0/16", "via", testbed.HostIP, "table", "52").OK(t)
	alice := newTenant(t, testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine}), "alice")
	for i := range 33 {
		if reply := alice.Do(t, "POST", "/networks/create", fmt.Sprintf(`{"Name":"net%d"}`, i)); reply.Status != 201 {
			t.Fatalf("network %d: %v", i, reply)
		}
	}
	if first, last := subnetOf(t, alice.Client, "net0"), subnetOf(t, alice.Client, "net32"); fmt.Sprint(first, last) != "172.20.0.0/24 172.20.32.0/24" {
		t.Errorf("the subnets run from %v to %v", first, last)
	}
	engine.Raw(t).Docker(t, "network", "create", "hosts")

	serveText(t, alice.Client, "web", "page", "-p", "80")
	wantLines(t, "the MTU", alice.Docker(t, "exec", "web", "cat", "/sys/class/net/eth0/mtu"), "1400")
	if address := alice.Docker(t, "port", "web", "80"); !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("the daemon's default address is the loopback, and the port is at %s", address)
	}
}

func TestNoNamespaceTakesAllSubnets(t *testing.T) {
	t.Parallel()
	pool := netip.MustParsePrefix("10.99.0.0/23")
	engine := testbed.NewEngine(t, testbed.EngineOptions{StockPools: true, Flags: []string{"--default-address-pool", "base=10.99.0.0/23,size=26"}})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	alice, bob, carol := newTenant(t, gate, "alice"), newTenant(t, gate, "bob"), newTenant(t, gate, "carol")
	// Of eight blocks, the default bridge has one and one stays for the host.
	for _, name := range []string{"one", "two", "three"} {
		alice.Docker(t, "network", "create", name)
	}
	if subnet := subnetOf(t, alice.Client, "three"); subnet.Bits() != 26 || !pool.Overlaps(subnet) {
		t.Errorf("%v is not one of the configured pool's", subnet)
	}
	alice.Refused(t, "default-address-pools", "network", "create", "four")
	newTenant(t, gate, "erin").Docker(t, "network", "create", "own")
	engine.NeverSaw(t, "POST", alice.prefix+"four")

	bob.Docker(t, "run", "--name", "stopped", testbed.Image, "true")
	carol.Docker(t, "run", "--rm", testbed.Image, "true")
	dave := newTenant(t, gate, "dave")
	dave.Docker(t, "network", "create", "last") // with the subnet of carol's unused bridge
	carol.Refused(t, "default-address-pools", "run", "--rm", testbed.Image, "true")

	bob.Docker(t, "start", "-a", "stopped")
	bob.Docker(t, "system", "prune", "-f")
	carol.Docker(t, "run", "--rm", testbed.Image, "true")
	engine.Raw(t).Docker(t, "network", "create", "hosts")
}

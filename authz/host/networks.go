package host

import (
	"slices"

	"github.com/docker/docker/api/types/network"
)

var (
	// safeNetworkDrivers keep containers behind the host; macvlan and ipvlan put them on its own network.
	safeNetworkDrivers = []string{"", "bridge", "overlay", "null"}
	// safeNetworkOptions act within the network, or choose what a port mapping can choose too.
	safeNetworkOptions = []string{
		"com.docker.network.driver.mtu", "com.docker.network.enable_ipv4", "com.docker.network.enable_ipv6", "encrypted",
		"com.docker.network.container_iface_prefix", "com.docker.network.bridge.enable_icc",
		"com.docker.network.bridge.enable_ip_masquerade", "com.docker.network.bridge.host_binding_ipv4",
		"com.docker.network.bridge.inhibit_ipv4",
	}
	// safeNetworkValues are the default of an option, and what is stricter.
	safeNetworkValues = map[string][]string{
		"com.docker.network.bridge.default_bridge":    {"false"},
		"com.docker.network.bridge.gateway_mode_ipv4": {"nat", "isolated"},
		"com.docker.network.bridge.gateway_mode_ipv6": {"nat", "isolated"},
	}
)

func (s *collector) networkCreate(body *network.CreateRequest) {
	s.networkDriver(body.Driver)
	s.when(body.Ingress, networkOptions, "--ingress")
	s.when(body.ConfigOnly, networkOptions, "--config-only")
	s.when(body.ConfigFrom != nil && body.ConfigFrom.Network != "", networkOptions, "--config-from")
	for _, key := range sortedKeys(body.Options) {
		safe := slices.Contains(safeNetworkOptions, key) || slices.Contains(safeNetworkValues[key], body.Options[key])
		s.when(!safe, networkOptions, "--opt "+show(key))
	}
	ipam := body.IPAM
	if ipam == nil {
		return
	}
	s.when(ipam.Driver != "" && ipam.Driver != "default", networkOptions, "--ipam-driver "+show(ipam.Driver))
	s.when(len(ipam.Options) > 0, networkOptions, "--ipam-opt")
	for _, pool := range ipam.Config { // a chosen subnet becomes a route of the host
		s.when(pool.Subnet != "", networkOptions, "--subnet "+show(pool.Subnet))
		s.when(pool.IPRange != "", networkOptions, "--ip-range")
		s.when(pool.Gateway != "", networkOptions, "--gateway")
		s.when(len(pool.AuxAddress) > 0, networkOptions, "--aux-address")
	}
}

func (s *collector) networkDriver(driver string) {
	if driver == "host" {
		s.privilege(HostNetwork, "--driver host")
	} else if !slices.Contains(safeNetworkDrivers, driver) {
		s.privilege(networkOptions, "--driver "+show(driver))
	}
}

func (s *collector) endpoint(settings *network.EndpointSettings) {
	if settings != nil {
		s.endpointOptions(settings.DriverOpts)
	}
}

func (s *collector) endpointOptions(options map[string]string) {
	for _, key := range sortedKeys(options) {
		switch key {
		case "com.docker.network.endpoint.ifname":
		case "com.docker.network.endpoint.sysctls":
			s.endpointSysctls(options[key])
		default:
			s.privilege(networkOptions, "--driver-opt "+show(key))
		}
	}
}

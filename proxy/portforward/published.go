package portforward

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/docker/go-connections/nat"

	"dockgate/engine"
	"dockgate/proxy/portforward/wire"
)

// published is a host port as one run of one container holds it. If two readings are equal, the
// container held the port all the time between them.
type published struct {
	address netip.AddrPort
	started string
	// endpoints are the IDs of the container's network endpoints, as JSON. Ports are bound anew when they change.
	endpoints string
}

// findPublished reads where a container publishes a port now. name is the user's name for the container.
func findPublished(description json.RawMessage, name string, port wire.Port) (published, error) {
	var c struct {
		State struct {
			Running, Restarting bool
			StartedAt           string
		}
		// Unlike HostConfig, this has only the ports that the daemon holds for the container. One that
		// shares the host's or another container's network has none.
		NetworkSettings struct {
			Ports    nat.PortMap
			Networks map[string]struct{ EndpointID string }
		}
	}
	if err := json.Unmarshal(description, &c); err != nil {
		return published{}, err
	}
	if !c.State.Running || c.State.Restarting {
		return published{}, engine.Errorf(http.StatusConflict, "cannot forward %s: the container %q is not running", port, name)
	}
	address, ok := chooseAddress(c.NetworkSettings.Ports[nat.Port(port.String())])
	if !ok {
		return published{}, engine.Errorf(http.StatusConflict,
			"cannot forward %s: the container %q does not publish that port; create it with -p %s", port, name, port)
	}
	endpoints, err := json.Marshal(c.NetworkSettings.Networks)
	return published{address: address, started: c.State.StartedAt, endpoints: string(endpoints)}, err
}

// chooseAddress returns where the host itself reaches one of the bindings. It prefers IPv4, on which
// more programs listen.
func chooseAddress(bindings []nat.PortBinding) (chosen netip.AddrPort, ok bool) {
	for _, binding := range bindings {
		ip, badIP := netip.ParseAddr(binding.HostIP)
		number, badPort := strconv.ParseUint(binding.HostPort, 10, 16)
		if badIP != nil || badPort != nil || number == 0 {
			continue // a routed network opens the port, and has none on the host
		}
		ip = ip.Unmap()
		switch ip {
		case netip.IPv4Unspecified():
			ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		case netip.IPv6Unspecified():
			ip = netip.IPv6Loopback()
		}
		if !chosen.IsValid() || ip.Is4() && !chosen.Addr().Is4() {
			chosen = netip.AddrPortFrom(ip, uint16(number))
		}
	}
	return chosen, chosen.IsValid()
}

package namespace

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/sent"
)

// A port is private unless its user may use that port of the host's. The daemon publishes a private
// port on a free port of the host's loopback, so every namespace can have the same number.
// Through connect, every port is private: its user reaches it on their own machine.

// UsesHostPorts implements [authz.Objects].
func (s *Scope) UsesHostPorts(ctx context.Context, ports engine.PortRange) bool {
	return s.askHostPorts(ctx, ports).Allowed()
}

// askHostPorts asks once for each range, so that admission and the handler cannot get different answers.
func (s *Scope) askHostPorts(ctx context.Context, ports engine.PortRange) authz.Answer {
	answer, asked := s.hostPorts[ports]
	if asked || s.Connect != nil {
		return answer
	}
	name := ports.String()
	if ports.IsRandom() {
		name = authz.RandomPorts
	}
	answer = s.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: authz.HostPorts, Name: name})
	if s.hostPorts == nil {
		s.hostPorts = map[engine.PortRange]authz.Answer{}
	}
	s.hostPorts[ports] = answer
	return answer
}

// publishPorts makes private each binding that the user may not have on the host.
func (s *Scope) publishPorts(ctx context.Context, plan *api.Plan, image container.Config, record *sent.Record) error {
	body := plan.Request.Body.(*engine.ContainerCreate)
	config := &body.HostConfig
	if config.PublishAllPorts && !s.mayPublish(ctx, engine.PortRange{}) {
		config.PublishAllPorts = false
		config.PortBindings = withExposed(config.PortBindings, body.ExposedPorts, image.ExposedPorts)
	}
	var refused []authz.Answer
	for _, port := range slices.Sorted(maps.Keys(config.PortBindings)) {
		asked := config.PortBindings[port]
		if len(asked) == 0 { // the daemon reads it as one random port
			asked = []nat.PortBinding{{}}
		}
		var public, private []nat.PortBinding
		for _, binding := range asked {
			ports, address, err := parseBinding(binding)
			switch {
			case err != nil:
				return err
			case ports.IsRandom() && address.IsLoopback(), s.mayPublish(ctx, ports):
				public = append(public, binding)
			default:
				private = append(private, binding)
				refused = append(refused, s.askHostPorts(ctx, ports))
			}
		}
		if private == nil {
			continue
		}
		if record.PrivatePorts == nil {
			record.PrivatePorts = nat.PortMap{}
		}
		record.PrivatePorts[port] = private
		config.PortBindings[port] = withLoopback(public, private)
	}
	if refused != nil && s.Connect == nil {
		plan.Warnings = append(plan.Warnings, privateWarning(plan.Name, refused))
	}
	return nil
}

func (s *Scope) mayPublish(ctx context.Context, ports engine.PortRange) bool {
	answer := s.askHostPorts(ctx, ports)
	if answer.Allowed() {
		s.Record(answer)
	}
	return answer.Allowed()
}

// withExposed spells -P out as a random binding for each exposed port that has none.
func withExposed(bindings nat.PortMap, exposed ...nat.PortSet) nat.PortMap {
	all := nat.PortMap{}
	for _, set := range exposed {
		for port := range set {
			all[port] = nil
		}
	}
	maps.Copy(all, bindings)
	return all
}

// parseBinding refuses what the daemon would, as it never sees a private binding.
func parseBinding(binding nat.PortBinding) (ports engine.PortRange, address netip.Addr, err error) {
	ports, ok := engine.ParsePortRange(binding.HostPort)
	if !ok {
		return ports, address, engine.Errorf(http.StatusBadRequest, "invalid port specification: %.40q", binding.HostPort)
	}
	if binding.HostIP == "" {
		return ports, address, nil
	}
	address, err = netip.ParseAddr(binding.HostIP)
	if err != nil {
		return ports, address, engine.Errorf(http.StatusBadRequest, "invalid IP address of a published port: %.60q", binding.HostIP)
	}
	return ports, address.Unmap(), nil
}

// withLoopback adds to a container port's public bindings one on the loopback for each family of its
// private ones. The daemon gives a port's random bindings one number, so a second on an overlapping
// address would fail, and one that is there already serves.
func withLoopback(public, private []nat.PortBinding) []nat.PortBinding {
	stored := slices.Clone(public)
	for _, binding := range private {
		_, address, _ := parseBinding(binding)
		loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		if address.Is6() {
			loopback = netip.IPv6Loopback()
		}
		served := slices.ContainsFunc(stored, func(other nat.PortBinding) bool {
			ports, address, _ := parseBinding(other)
			return ports.IsRandom() && overlap(address, loopback)
		})
		if !served {
			stored = append(stored, nat.PortBinding{HostIP: loopback.String()})
		}
	}
	return stored
}

// overlap reports whether two bindings of one port cannot both be made. The zero address is every one.
func overlap(a, b netip.Addr) bool {
	return !a.IsValid() || !b.IsValid() || a == b || a.Is4() == b.Is4() && (a.IsUnspecified() || b.IsUnspecified())
}

// privateWarning says in one line how to reach private ports, and how to make the first of them public.
func privateWarning(name string, refused []authz.Answer) string {
	const shown = 5
	var ports []string
	for _, answer := range refused {
		if !slices.Contains(ports, answer.Name) && len(ports) <= shown {
			ports = append(ports, answer.Name)
		}
	}
	if len(ports) > shown {
		ports[shown] = "..."
	}
	return fmt.Sprintf("port %s is private to your namespace: `dockgate connect` brings it to your own localhost, and "+
		"`docker port %s` shows where it is on the server's loopback. To make it public, an administrator can run: %s",
		strings.Join(ports, ", "), name, refused[0].GrantCommand())
}

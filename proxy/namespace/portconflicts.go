package namespace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/sent"
)

// The daemon never sees the number of a private port, so the gateway keeps two running containers of a
// namespace from having the same one.

// portNumbers maps "NUMBER/PROTOCOL" to the addresses on which a container has that port, private or not.
// A range or a random port has no one number, and so never conflicts.
type portNumbers map[string][]nat.PortBinding

func numbersOf(c *attached) portNumbers {
	numbers := portNumbers{}
	if c.HostConfig.NetworkMode.IsNone() || c.HostConfig.NetworkMode.IsHost() {
		return numbers
	}
	numbers.add(c.HostConfig.PortBindings)
	if record := sent.Parse(c.HostConfig.ContainerIDFile); record != nil {
		numbers.add(record.PrivatePorts)
	}
	return numbers
}

func (numbers portNumbers) add(ports nat.PortMap) {
	for port, bindings := range ports {
		for _, binding := range bindings {
			if wanted, _, _ := parseBinding(binding); wanted.First == wanted.Last && !wanted.IsRandom() {
				key := wanted.String() + "/" + port.Proto()
				numbers[key] = append(numbers[key], binding)
			}
		}
	}
}

// repeated returns a binding that the container asks for twice.
func (numbers portNumbers) repeated() (nat.PortBinding, bool) {
	for key, bindings := range numbers {
		for i := range bindings {
			if binding, conflict := (portNumbers{key: bindings[i : i+1]}).conflictWith(portNumbers{key: bindings[:i]}); conflict {
				return binding, true
			}
		}
	}
	return nat.PortBinding{}, false
}

// conflictWith returns one of the bindings that others has too.
func (numbers portNumbers) conflictWith(others portNumbers) (nat.PortBinding, bool) {
	for key, bindings := range numbers {
		for _, own := range bindings {
			_, address, _ := parseBinding(own)
			if slices.ContainsFunc(others[key], func(other nat.PortBinding) bool {
				_, otherAddress, _ := parseBinding(other)
				return overlap(address, otherAddress)
			}) {
				return own, true
			}
		}
	}
	return nat.PortBinding{}, false
}

// portClaim holds a lock on each private number for as long as a start lasts, so that of two starts
// that want one number, the second sees the first.
type portClaim struct{ locks []*keylock.Lock }

func (p *portClaim) release() {
	for _, lock := range p.locks {
		lock.Release()
	}
}

// claimPorts fails if another container has one of c's ports.
func (s *Scope) claimPorts(ctx context.Context, c *attached, claim *portClaim) error {
	numbers := numbersOf(c)
	if len(numbers) == 0 {
		return nil
	}
	if binding, conflict := numbers.repeated(); conflict {
		return portIsAllocated(c, binding)
	}
	for _, key := range slices.Sorted(maps.Keys(numbers)) {
		lock, err := s.locks.Acquire(ctx, s.prefix+"port "+key, keylock.Exclusive)
		if err != nil {
			return err
		}
		claim.locks = append(claim.locks, lock)
	}
	return s.checkPorts(ctx, c, numbers)
}

func (s *Scope) checkPorts(ctx context.Context, c *attached, numbers portNumbers) error {
	containers, err := s.containers(ctx)
	if err != nil {
		return err
	}
	for _, other := range containers {
		publishes := other.State == container.StateRestarting || len(other.Ports) > 0
		if other.ID == c.ID || !isRunning(other) || !publishes {
			continue
		}
		taken, err := s.portNumbersOf(ctx, other.ID)
		if err != nil {
			return err
		}
		if binding, conflict := numbers.conflictWith(taken); conflict {
			return portIsAllocated(c, binding)
		}
	}
	return nil
}

// portIsAllocated is the failure in the daemon's own words, which tools look for.
func portIsAllocated(c *attached, binding nat.PortBinding) error {
	const format = "driver failed programming external connectivity on endpoint %s: Bind for %s failed: port is already allocated"
	address := net.JoinHostPort(cmp.Or(binding.HostIP, "0.0.0.0"), binding.HostPort)
	return &engine.Error{Status: http.StatusInternalServerError, Message: fmt.Sprintf(format, c.Name[1:], address), Relayed: true}
}

// portNumbersOf inspects each container only once, as its ports cannot change.
func (m *Manager) portNumbersOf(ctx context.Context, id string) (portNumbers, error) {
	if numbers, known := m.portNumbers.Get(id); known {
		return numbers, nil
	}
	var c attached
	if err := m.inspect(ctx, engine.Container, id, &c); err != nil {
		return nil, unlessAbsent(err, "")
	}
	numbers := numbersOf(&c)
	m.portNumbers.Add(id, numbers)
	return numbers, nil
}

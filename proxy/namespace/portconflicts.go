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

// privateNumbers maps "NUMBER/PROTOCOL" to the addresses on which a container has that private port.
// A range or a random port has no one number, and so never conflicts.
type privateNumbers map[string][]nat.PortBinding

func numbersOf(c *attached) privateNumbers {
	numbers := privateNumbers{}
	record := sent.Parse(c.HostConfig.ContainerIDFile)
	if record == nil || c.HostConfig.NetworkMode.IsNone() || c.HostConfig.NetworkMode.IsHost() {
		return numbers
	}
	for port, bindings := range record.PrivatePorts {
		for _, binding := range bindings {
			if ports, _, _ := parseBinding(binding); ports.First == ports.Last && !ports.IsRandom() {
				key := ports.String() + "/" + port.Proto()
				numbers[key] = append(numbers[key], binding)
			}
		}
	}
	return numbers
}

// conflictWith returns one of the bindings that others has too.
func (numbers privateNumbers) conflictWith(others privateNumbers) (nat.PortBinding, bool) {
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

// claimPorts fails if another container has one of c's private ports.
func (s *Scope) claimPorts(ctx context.Context, c *attached, claim *portClaim) error {
	numbers := numbersOf(c)
	if len(numbers) == 0 {
		return nil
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

func (s *Scope) checkPorts(ctx context.Context, c *attached, numbers privateNumbers) error {
	containers, err := s.containers(ctx)
	if err != nil {
		return err
	}
	for _, other := range containers {
		publishes := other.State == container.StateRestarting || len(other.Ports) > 0
		if other.ID == c.ID || !isRunning(other) || !publishes {
			continue
		}
		taken, err := s.privateNumbersOf(ctx, other.ID)
		if err != nil {
			return err
		}
		if binding, conflict := numbers.conflictWith(taken); conflict {
			address := net.JoinHostPort(cmp.Or(binding.HostIP, "0.0.0.0"), binding.HostPort)
			// These are the daemon's words, which tools look for.
			message := fmt.Sprintf("driver failed programming external connectivity on endpoint %s: Bind for %s failed: port is already allocated",
				c.Name[1:], address)
			return &engine.Error{Status: http.StatusInternalServerError, Message: message, Relayed: true}
		}
	}
	return nil
}

// privateNumbersOf inspects each container only once, as its ports cannot change.
func (m *Manager) privateNumbersOf(ctx context.Context, id string) (privateNumbers, error) {
	if numbers, known := m.privateNumbers.Get(id); known {
		return numbers, nil
	}
	var c attached
	if err := m.inspect(ctx, engine.Container, id, &c); err != nil {
		return nil, unlessAbsent(err, "")
	}
	numbers := numbersOf(&c)
	m.privateNumbers.Add(id, numbers)
	return numbers, nil
}

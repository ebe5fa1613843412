package namespace

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/internal/keylock"
)

// A container holds its GPUs while it runs, and a device that several have counts once.

// startable is what the quota needs to know of a container.
type startable struct {
	ID         string
	State      struct{ Running, Paused bool }
	Config     struct{ Env []string }
	HostConfig container.HostConfig
}

// starts has the routes that give a container its devices.
var starts = engine.Table(map[string]bool{"POST /containers/{*}/start": true, "POST /containers/{*}/restart": true})

// isStartedBy is false for a start of a container that runs, which the daemon answers with a 304.
func (c *startable) isStartedBy(route *engine.Route) bool {
	return !c.State.Running || c.State.Paused || route.Has(engine.Restarts)
}

// reserveGPUs checks a start against quota.gpus. It returns a lock if the container has any, under
// which the start must finish.
func (s *Scope) reserveGPUs(ctx context.Context) (*keylock.Lock, error) {
	if s.limits.Quota.GPUs == nil || !starts[s.Route] {
		return nil, nil
	}
	c, err := describe[startable](ctx, s, s.Target())
	if err != nil || !c.isStartedBy(s.Route) {
		return nil, err
	}
	asked, err := host.GPUsOf(ctx, s.lookups, &c.HostConfig, c.Config.Env)
	if err != nil || len(asked) == 0 {
		return nil, err
	}
	lock, err := s.locks.Acquire(ctx, "GPUs of "+s.quotaOwner(), keylock.Exclusive)
	if err != nil {
		return nil, err
	}
	if err := s.checkGPUs(ctx, asked); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

func (s *Scope) checkGPUs(ctx context.Context, asked []string) error {
	var running []Item
	err := s.eachCounted(ctx, s.quotaOwner(), func(item Item, _ container.Summary) { running = append(running, item) })
	if err != nil {
		return err
	}
	held, holders, err := s.heldGPUs(ctx, running)
	if err != nil {
		return err
	}
	after, err := s.distinctGPUs(ctx, slices.Concat(held, asked))
	if err != nil {
		return err
	}
	limit := *s.limits.Quota.GPUs
	advice := "Name fewer devices, as with --gpus device=0."
	holders = slices.DeleteFunc(holders, func(name string) bool { return !s.mayName(name) })
	if len(holders) > 0 {
		advice = "Use the same devices as " + strings.Join(holders, ", ") + ", or stop them: a stopped container holds none."
	}
	switch {
	case slices.Contains(after, host.AllGPUs):
		advice = "The daemon does not say how many GPUs all is, so each container must name its own, as with --gpus device=0."
	case int64(len(after)) <= limit:
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "User %q would exceed the quota of the namespace %q: gpus: requested %q, used %q, limit %d\n"+
		"%s\nOr ask an administrator to raise spec.quota.gpus of the Namespace.", s.User.Name, s.quotaOwner(), asked, held, limit, advice)
}

// heldGPUs returns the devices of running containers, and the names of those that have any.
func (m *Manager) heldGPUs(ctx context.Context, running []Item) (devices, holders []string, err error) {
	for _, item := range running {
		own, known := m.gpus.Get(item.address)
		if !known {
			var c startable
			err = m.inspect(ctx, engine.Container, item.address, &c)
			if engine.IsNotFound(err) {
				continue
			}
			if err == nil {
				own, err = host.GPUsOf(ctx, m.lookups, &c.HostConfig, c.Config.Env)
			}
			if err != nil {
				return nil, nil, err
			}
			m.gpus.Add(item.address, own)
		}
		if len(own) > 0 {
			devices = append(devices, own...)
			holders = append(holders, countedName(item.owner, item.Name))
		}
	}
	devices, err = m.distinctGPUs(ctx, devices)
	return devices, holders, err
}

// distinctGPUs puts the host's numbered devices in the place of [host.AllGPUs], if the daemon lists them.
func (m *Manager) distinctGPUs(ctx context.Context, devices []string) ([]string, error) {
	if slices.Contains(devices, host.AllGPUs) {
		var info struct{ DiscoveredDevices []struct{ ID string } }
		if err := m.lookups.Get(ctx, "/info", nil, &info); err != nil {
			return nil, err
		}
		for _, device := range info.DiscoveredDevices {
			name, isGPU := host.GPUName(device.ID)
			if _, err := strconv.Atoi(name); isGPU && err == nil { // each is listed under its UUID too
				devices = append(slices.DeleteFunc(devices, func(other string) bool { return other == host.AllGPUs }), name)
			}
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices), nil
}

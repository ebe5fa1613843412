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

// A container holds its GPUs while it runs, or the daemon could start it without a request. A device
// that several have counts once.

// startable is what the quota needs to know of a container.
type startable struct {
	ID           string
	State        container.State
	RestartCount int
	Config       struct{ Env []string }
	HostConfig   container.HostConfig
}

// starts has the routes that give a container its devices.
var starts = engine.Table(map[string]bool{"POST /containers/{*}/start": true, "POST /containers/{*}/restart": true})

// isStartedBy is false for a start of a container that runs, which the daemon answers with a 304.
func (c *startable) isStartedBy(route *engine.Route) bool {
	return !c.State.Running || c.State.Paused || route.Has(engine.Restarts)
}

// comesBack reports whether the daemon, at its own next start, starts a container that has exited.
// Only unless-stopped remembers that a user stopped it.
func (c *startable) comesBack() bool {
	switch policy := c.HostConfig.RestartPolicy; {
	case policy.IsOnFailure():
		return c.State.ExitCode != 0 && (policy.MaximumRetryCount == 0 || c.RestartCount < policy.MaximumRetryCount)
	case policy.IsUnlessStopped():
		return c.State.Error != "" // its last start failed
	default:
		return policy.IsAlways()
	}
}

// checkRestartPolicy refuses to give one to a stopped container with GPUs, which the daemon could then start uncounted.
func (s *Scope) checkRestartPolicy(ctx context.Context, policy container.RestartPolicy) error {
	if s.limits.Quota.GPUs == nil || policy.IsNone() {
		return nil
	}
	c, err := describe[startable](ctx, s, s.Target())
	if err != nil || c.State.Running {
		return err
	}
	devices, err := host.GPUsOf(ctx, s.lookups, &c.HostConfig, c.Config.Env)
	if err != nil || len(devices) == 0 {
		return err
	}
	return engine.Errorf(http.StatusForbidden, "User %q cannot give a stopped container with GPUs a restart policy, as the daemon could then "+
		"start it past the quota.gpus of the namespace %q.\nStart the container first.", s.User.Name, s.quotaOwner())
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
	candidates, err := s.mayHoldGPUs(ctx, s.quotaOwner())
	if err != nil {
		return err
	}
	held, holders, err := s.heldGPUs(ctx, candidates)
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
		advice = "Use the same devices as " + strings.Join(holders, ", ") + ", or stop them. A stopped container holds none, " +
			"unless the daemon could restart it: docker update --restart no CONTAINER"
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

// mayHoldGPUs lists the containers of an owner's, or of all, that have ever started. Those that run are kept.
func (m *Manager) mayHoldGPUs(ctx context.Context, owner string) (items []Item, err error) {
	err = m.eachCounted(ctx, owner, func(item Item, c container.Summary) {
		if item.kept = isRunning(c); item.kept || c.State == container.StateExited {
			items = append(items, item)
		}
	}, "all")
	return items, err
}

// heldGPUs returns the devices that the items of [Manager.mayHoldGPUs] hold, and the names of those that hold any.
func (m *Manager) heldGPUs(ctx context.Context, candidates []Item) (devices, holders []string, err error) {
	for _, item := range candidates {
		own, err := m.gpusHeldBy(ctx, item)
		if err != nil && !engine.IsNotFound(err) {
			return nil, nil, err
		}
		if len(own) > 0 {
			devices = append(devices, own...)
			holders = append(holders, countedName(item.owner, item.Name))
		}
	}
	slices.Sort(holders)
	devices, err = m.distinctGPUs(ctx, devices)
	return devices, holders, err
}

func (m *Manager) gpusHeldBy(ctx context.Context, item Item) ([]string, error) {
	if devices, known := m.gpus.Get(item.address); known && (len(devices) == 0 || item.kept) {
		return devices, nil
	}
	var c startable
	if err := m.inspect(ctx, engine.Container, item.address, &c); err != nil {
		return nil, err
	}
	devices, err := host.GPUsOf(ctx, m.lookups, &c.HostConfig, c.Config.Env)
	if err != nil {
		return nil, err
	}
	m.gpus.Add(item.address, devices)
	if !c.State.Running && !c.comesBack() {
		return nil, nil
	}
	return devices, nil
}

// distinctGPUs puts the host's numbered devices in the place of [host.AllGPUs], if the daemon lists them.
func (m *Manager) distinctGPUs(ctx context.Context, devices []string) ([]string, error) {
	if slices.Contains(devices, host.AllGPUs) {
		var info struct{ DiscoveredDevices []struct{ ID string } }
		if err := m.lookups.Info(ctx, &info); err != nil {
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

package namespace

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/proxy/usage"
)

// diskStop is the record of a namespace's latest stop for disk space.
type diskStop struct {
	usage.Stop
	// Holds is true until the namespace is no longer far past its limit.
	Holds bool
}

// lastStop returns the zero value if there was none, or its record cannot be read.
func (h *diskHost) lastStop(owner string) diskStop {
	if stop, _ := h.stops.Get(owner); stop != nil { // the next stop replaces a damaged one
		return *stop
	}
	return diskStop{}
}

// recentStop returns nil if there was none within a week.
func (h *diskHost) recentStop(owner string) *usage.Stop {
	if stop := h.lastStop(owner); time.Since(stop.Time) <= 7*24*time.Hour {
		return &stop.Stop
	}
	return nil
}

// Stop implements [disk.Host].
func (h *diskHost) Stop(ctx context.Context, owner, reason string, endedTransfers bool) error {
	stop := usage.Stop{Time: time.Now().UTC(), Reason: reason}
	var err error
	stop.Containers, err = h.stopWriters(ctx, owner, func(*startable) bool { return true })
	if len(stop.Containers) == 0 && !endedTransfers {
		return err
	}
	h.changingStops.Lock()
	err = errors.Join(err, h.stops.Put(owner, diskStop{Stop: stop, Holds: true}))
	h.changingStops.Unlock()
	h.report(owner, stop)
	return err
}

// KeepStopped implements [disk.Host].
func (h *diskHost) KeepStopped(ctx context.Context, owner string, farOver bool) error {
	last := h.lastStop(owner)
	if !last.Holds {
		return nil
	}
	if !farOver {
		h.changingStops.Lock()
		defer h.changingStops.Unlock()
		return h.stops.Put(owner, diskStop{Stop: h.lastStop(owner).Stop})
	}
	stopped, err := h.stopWriters(ctx, owner, func(c *startable) bool {
		return !c.HostConfig.RestartPolicy.IsNone() && !cannotWrite(&c.HostConfig)
	})
	if len(stopped) > 0 {
		h.report(owner, usage.Stop{Time: time.Now().UTC(), Reason: "the daemon restarted them after " + last.Reason, Containers: stopped})
	}
	return err
}

// stopWriters stops the running containers that selects picks, all at once, and names them.
func (h *diskHost) stopWriters(ctx context.Context, owner string, selects func(*startable) bool) (names []string, err error) {
	var running []Item
	err = h.eachCounted(ctx, owner, func(item Item, c container.Summary) {
		if c.State != container.StatePaused {
			running = append(running, item)
		}
	})
	stopped, failures := make([]bool, len(running)), make([]error, len(running))
	var stopping sync.WaitGroup
	for i, item := range running {
		stopping.Go(func() { stopped[i], failures[i] = h.stopWriter(ctx, item.address, selects) })
	}
	stopping.Wait()
	for i, item := range running {
		if stopped[i] {
			names = append(names, countedName(item.owner, item.Name))
		}
	}
	slices.Sort(names)
	return names, errors.Join(err, errors.Join(failures...))
}

// stopWriter only pauses a container with --rm, as the daemon would delete it and its anonymous volumes.
func (h *diskHost) stopWriter(ctx context.Context, id string, selects func(*startable) bool) (stopped bool, err error) {
	var c startable
	err = h.inspect(ctx, engine.Container, id, &c)
	switch {
	case err != nil:
	case !selects(&c):
		return false, nil
	case c.HostConfig.AutoRemove:
		err = h.writer.Call(ctx, http.MethodPost, "/containers/"+id+"/pause", nil, nil, nil)
	default:
		err = h.writer.Call(ctx, http.MethodPost, "/containers/"+id+"/stop", url.Values{"t": {"1"}}, nil, nil)
	}
	if err != nil && (engine.IsNotFound(err) || engine.AsError(err).Status == http.StatusConflict) { // it has ended meanwhile
		return false, nil
	}
	return err == nil, err
}

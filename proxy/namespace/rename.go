package namespace

import (
	"context"
	"log/slog"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
)

// A container's plain name is in DNS as an alias, and the daemon sets aliases only when a container
// joins a network. So after a rename it must leave and join again, which would break its connections.
// One that has some keeps its old alias until its next start.

// staleAlias is the record of a container whose alias may not be its name.
type staleAlias struct {
	Container string `json:"container"`
	Alias     string `json:"alias"`
	// Deferred says that the rename is over, and has left the rest to the next start.
	Deferred bool `json:"deferred,omitempty"`
}

func (s *Scope) renameContainer(ctx context.Context) (*api.Plan, error) {
	c, err := describe[attached](ctx, s, s.Target())
	if err != nil {
		return nil, err
	}
	plan, err := s.forward(ctx)
	if err != nil || len(s.ownEndpoints(c)) == 0 {
		return plan, err
	}
	send := plan.Call
	plan.MustFinish = true
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		lock, err := s.locks.Acquire(ctx, c.ID, keylock.Exclusive)
		if err != nil {
			return nil, err
		}
		defer lock.Release()
		if err := s.noteAlias(c); err != nil {
			return nil, err
		}
		reply, err := send(ctx)
		if err != nil {
			return nil, err
		}
		if err := s.updateAlias(ctx, c.ID, false); err != nil {
			_ = reply.Body.Close() // it is empty
			return nil, engine.Errorf(http.StatusInternalServerError,
				"the container was renamed, but could not rejoin a network: %s", engine.AsError(err).Message)
		}
		return reply, nil
	}
	return plan, nil
}

// noteAlias records the alias that the container has before a rename, unless an earlier one has.
func (s Space) noteAlias(c *attached) error {
	known, err := s.staleAliases.Get(c.ID)
	if err != nil {
		return err
	}
	alias, _ := s.plain(c.Name)
	if known != nil {
		alias = known.Alias
	}
	return s.staleAliases.Put(c.ID, staleAlias{Container: c.ID, Alias: alias})
}

// settleAlias is updateAlias for a caller who does not hold the container's lock.
func (m *Manager) settleAlias(ctx context.Context, id string, starting bool) error {
	if stale, err := m.staleAliases.Get(id); stale == nil {
		return err
	}
	lock, err := m.locks.Acquire(ctx, id, keylock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	return m.updateAlias(ctx, id, starting)
}

// updateAlias replaces a stale alias by the container's name, if that breaks no connection or the
// container is about to start anyway.
func (m *Manager) updateAlias(ctx context.Context, id string, starting bool) error {
	stale, err := m.staleAliases.Get(id)
	if stale == nil {
		return err
	}
	var c attached
	err = m.inspect(ctx, engine.Container, id, &c)
	if engine.IsNotFound(err) {
		return m.staleAliases.Remove(id)
	}
	if err != nil {
		return err
	}
	space := m.Space(ownerOf(c.Name))
	name, _ := space.plain(c.Name)
	work := rejoining{Container: id, Endpoints: map[string]*network.EndpointSettings{}}
	for stored, old := range space.ownEndpoints(&c) {
		// Before API 1.54 rejoining also forgets a chosen MAC address. It is not worth that where the
		// new name is an alias already, as when Compose recreates.
		costly := c.State.Running || old.MacAddress != ""
		if slices.Contains(old.Aliases, name) && (costly || name == stale.Alias || !slices.Contains(old.Aliases, stale.Alias)) {
			continue
		}
		endpoint := chosenSettings(old)
		endpoint.Aliases = append(withoutAlias(endpoint.Aliases, stale.Alias), name)
		work.Endpoints[stored] = endpoint
	}
	if len(work.Endpoints) > 0 && c.State.Running && !starting && (stale.Deferred || m.mayHaveConnections(ctx, &c)) {
		stale.Deferred = true
		return m.staleAliases.Put(id, *stale)
	}
	if err := m.rejoin(ctx, work); err != nil {
		return err
	}
	return m.staleAliases.Remove(id)
}

func (m *Manager) mayHaveConnections(ctx context.Context, c *attached) bool {
	if c.State.Restarting { // the daemon cannot change its endpoints now
		return true
	}
	connected, err := m.helpers.HasConnections(ctx, c.ID)
	if err != nil {
		slog.Warn("cannot tell whether a renamed container has connections; its name in DNS changes at its next start", "error", err)
	}
	return connected || err != nil
}

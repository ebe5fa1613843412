package namespace

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
)

// Reserve implements [api.Scope].
func (s *Scope) Reserve(ctx context.Context, plan *api.Plan) (release func(), err error) {
	replied, err := s.imageStore.UseNamed(ctx, s.Request, false)
	if err != nil || s.Route.Reads() {
		return replied, err
	}
	lock, err := s.reserveRoom(ctx, plan)
	if err != nil {
		replied()
		s.removeUnstarted(ctx)
		return nil, err
	}
	if lock != nil {
		plan.MustFinish = true // or the daemon could finish it after the lock has gone
	}
	return func() {
		s.tallies.add(s.quotaOwner(), plan.Adds)
		s.meter.Changed(s.quotaOwner())
		if lock != nil {
			lock.Release()
		}
		replied()
	}, nil
}

// reserveRoom checks each limit that the plan could exceed. The plans that add something counted run
// one at a time for each quota, under the lock that it returns, so a single count before each is enough.
func (s *Scope) reserveRoom(ctx context.Context, plan *api.Plan) (*keylock.Lock, error) {
	if err := s.admitToDisk(ctx, plan); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(plan.Adds, func(add api.Addition) bool { return kindOf(add.Kind).Limit(s.limits.Quota) != nil }) {
		return s.reserveGPUs(ctx) // a start adds no object
	}
	lock, err := s.locks.Acquire(ctx, s.quotaOwner(), keylock.Exclusive)
	if err != nil {
		return nil, err
	}
	if err := s.CheckQuota(ctx, plan); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

// removeUnstarted follows the refusal of a start. The daemon too removes a container with --rm whose
// start fails, and "docker run --rm" waits for that.
func (s *Scope) removeUnstarted(ctx context.Context) {
	if !starts[s.Route] {
		return
	}
	if c, err := describe[startable](ctx, s, s.Target()); err == nil && c.HostConfig.AutoRemove && !c.State.Running {
		_ = s.removeContainerItem(ctx, Item{Kind: engine.Container, address: c.ID}) // the refusal is what the client must hear
	}
}

// CheckQuota implements [api.Scope], for the limits on the number of objects. It asks the daemon only
// if a tally leaves no room.
func (s *Scope) CheckQuota(ctx context.Context, plan *api.Plan) error {
	var exceeded []string
	for _, kind := range Kinds {
		limit, key := kind.Limit(s.limits.Quota), tallyKey{s.quotaOwner(), kind.Name}
		adds := slices.DeleteFunc(slices.Clone(plan.Adds), func(a api.Addition) bool { return a.Kind != kind.Name })
		if limit == nil || len(adds) == 0 || s.tallyHasRoom(key, adds, *limit) {
			continue
		}
		items, err := s.recount(ctx, key)
		if err != nil {
			return err
		}
		used, requested := int64(len(items)), namesIn(items).lacks(adds)
		switch {
		case s.Recreates: // a successor takes the room of the old container
			used = max(used-requested, 0)
		case kind.Name == engine.Container:
			used, requested = s.withoutReplacements(items, plan.Name)
		}
		if requested > 0 && used+requested > *limit {
			exceeded = append(exceeded, fmt.Sprintf("%s: requested %d, used %d, limit %d", kind.Name, requested, used, *limit))
		}
	}
	if exceeded == nil {
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "User %q would exceed the quota of the namespace %q: %s\n"+
		"Remove what you no longer need (stopped containers count too), or ask an administrator to raise spec.quota of the Namespace.",
		s.User.Name, s.quotaOwner(), strings.Join(exceeded, "; "))
}

// withoutReplacements counts the containers, and a new one with that name. Compose creates a container's
// replacement before it removes the old one, under a name that starts with the old one's ID, and the
// two count as one. There can be no more replacements than the limit.
func (s *Scope) withoutReplacements(containers []Item, name string) (used, requested int64) {
	namesAnother := func(name string) bool {
		return len(name) > shortID && name[shortID] == '_' && engine.MayBeID(name[:shortID])
	}
	replaceable := map[string]bool{}
	for _, c := range containers {
		if len(c.address) >= shortID && !namesAnother(c.Name) {
			replaceable[c.address[:shortID]] = true
		}
	}
	replaces := func(name string) bool {
		if !namesAnother(name) || !replaceable[name[:shortID]] {
			return false
		}
		delete(replaceable, name[:shortID])
		return true
	}
	for _, c := range containers {
		if !replaces(c.Name) {
			used++
		}
	}
	if replaces(name) {
		return used - 1, 1
	}
	return used, 1
}

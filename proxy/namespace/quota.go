package namespace

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
)

// Reserve implements [api.Scope]. The plans of one namespace that add something run one at a time,
// so a single count before each is enough.
func (s *Scope) Reserve(ctx context.Context, plan *api.Plan) (release func(), err error) {
	replied, err := s.imageStore.UseNamed(ctx, s.Request, false)
	if err != nil || len(plan.Adds) == 0 || s.limits.Quota == (policy.Quota{}) {
		return replied, err
	}
	lock, err := s.locks.Acquire(ctx, s.name, keylock.Exclusive)
	if err != nil {
		replied()
		return nil, err
	}
	release = func() {
		lock.Release()
		replied()
	}
	if err := s.CheckQuota(ctx, plan); err != nil {
		release()
		return nil, err
	}
	plan.MustFinish = true // or the daemon could finish it after the lock has gone
	return release, nil
}

// requestedUsage is one amount that a quota limits: what a plan asks for, and what is there.
type requestedUsage struct {
	name                   string
	requested, used, limit int64
	format                 func(int64) string
}

func formatCount(n int64) string { return strconv.FormatInt(n, 10) }

// CheckQuota implements [api.Scope]. It lists only the kinds that the plan adds to.
func (s *Scope) CheckQuota(ctx context.Context, plan *api.Plan) error {
	var requested []requestedUsage
	for _, kind := range Kinds {
		adds := slices.DeleteFunc(slices.Clone(plan.Adds), func(a api.Addition) bool { return a.Kind != kind.Name })
		more, err := s.requestedOf(ctx, kind, adds)
		if err != nil {
			return err
		}
		requested = append(requested, more...)
	}
	var exceeded []string
	for _, d := range requested {
		if s.Recreates { // a successor takes the room of the old container
			d.used = max(d.used-d.requested, 0)
		}
		if d.requested > 0 && d.used+d.requested > d.limit {
			exceeded = append(exceeded,
				fmt.Sprintf("%s: requested %s, used %s, limit %s", d.name, d.format(d.requested), d.format(d.used), d.format(d.limit)))
		}
	}
	if exceeded == nil {
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "User %q would exceed the quota of the namespace %q: %s\n"+
		"Remove what you no longer need (stopped containers count too), or ask an administrator to raise spec.quota of the Namespace.",
		s.User.Name, s.name, strings.Join(exceeded, "; "))
}

func (s *Scope) requestedOf(ctx context.Context, kind *Kind, adds []api.Addition) ([]requestedUsage, error) {
	limit := kind.Limit(s.limits.Quota)
	if len(adds) == 0 || limit == nil {
		return nil, nil
	}
	items, err := kind.list(s.Manager, ctx, selection{owner: s.name})
	if err != nil {
		return nil, err
	}
	count := requestedUsage{name: string(kind.Name), used: counted(items), limit: *limit, format: formatCount}
	for _, add := range adds {
		exists := func(item Item) bool { return item.stored == add.Address || item.address == add.Address }
		if !slices.ContainsFunc(items, exists) {
			count.requested++
		}
	}
	return []requestedUsage{count}, nil
}

// counted is how many of the items count against a quota.
func counted(items []Item) (count int64) {
	for _, item := range items {
		if !item.builtIn {
			count++
		}
	}
	return count
}

// Usage is what one namespace holds. Stopped containers count, as they may start at any time.
type Usage struct {
	Objects map[engine.Kind]int64
}

// Usages counts what each namespace holds.
func (m *Manager) Usages(ctx context.Context) (map[string]*Usage, error) {
	usages := map[string]*Usage{}
	of := func(owner string) *Usage {
		if usages[owner] == nil {
			usages[owner] = &Usage{Objects: map[engine.Kind]int64{}}
		}
		return usages[owner]
	}
	for _, kind := range Kinds {
		items, err := kind.list(m, ctx, selection{everyOwner: true})
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if item.builtIn {
				continue
			}
			of(item.owner).Objects[kind.Name]++
		}
	}
	return usages, nil
}

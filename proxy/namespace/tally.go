package namespace

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/api"
)

// Each of the daemon's lists takes time for every object of the host, whatever its filters. So a create
// is checked against a tally: the last count, plus all that the gateway has let through since. Removals
// are not taken off, so it is too high but for what others make under stored names.

// recountAfter is the age at which the use of a tally has it counted again in the background.
const recountAfter = 10 * time.Second

type tallyKey struct {
	owner string
	kind  engine.Kind
}

// tallies holds one for each quota that has been checked.
type tallies struct {
	mu  sync.Mutex
	all map[tallyKey]*tally
}

type tally struct {
	// count is the most that there can be, and names has some of them.
	count int64
	names nameSet
	// added only grows. A count tells by it what was added while the daemon was listing.
	added int64
	// countedAt is when the latest count began, and known says that one has ended.
	countedAt time.Time
	known     bool
}

// nameSet holds stored names.
type nameSet map[string]bool

func namesIn(items []Item) nameSet {
	names := nameSet{}
	for _, item := range items {
		names[item.stored] = true
	}
	return names
}

// lacks is how many of the additions are new.
func (names nameSet) lacks(adds []api.Addition) (count int64) {
	for _, add := range adds {
		if !names[add.Address] {
			count++
		}
	}
	return count
}

// add comes when the daemon has finished a plan, whether or not that made its objects.
func (t *tallies) add(owner string, adds []api.Addition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, add := range adds {
		kept := t.all[tallyKey{owner, add.Kind}]
		if kept == nil {
			continue
		}
		kept.added++
		if !kept.names[add.Address] {
			kept.count++
		}
	}
}

func (m *Manager) tallyHasRoom(key tallyKey, adds []api.Addition, limit int64) bool {
	m.tallies.mu.Lock()
	defer m.tallies.mu.Unlock()
	kept := m.tallies.all[key]
	if kept == nil || !kept.known || kept.count+kept.names.lacks(adds) > limit {
		return false
	}
	if time.Since(kept.countedAt) > recountAfter {
		kept.countedAt = time.Now()
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			_, _ = m.recount(ctx, key) // failing that, the tally stands until its next use
		}()
	}
	return true
}

// recount lists what counts against a quota, and starts its tally anew.
func (m *Manager) recount(ctx context.Context, key tallyKey) (items []Item, err error) {
	m.tallies.mu.Lock()
	if m.tallies.all[key] == nil {
		m.tallies.all[key] = &tally{}
	}
	kept := m.tallies.all[key]
	kept.countedAt = time.Now()
	addedBefore := kept.added
	m.tallies.mu.Unlock()

	items, err = m.counted(ctx, key.kind, key.owner)
	if err != nil {
		return nil, err
	}
	m.tallies.mu.Lock()
	defer m.tallies.mu.Unlock()
	kept.count = int64(len(items)) + kept.added - addedBefore
	kept.names, kept.known = namesIn(items), true
	return items, nil
}

// counted lists the objects of one kind that count against an owner's quota, or against any if owner is empty.
func (m *Manager) counted(ctx context.Context, kind engine.Kind, owner string) (items []Item, err error) {
	if kind == engine.Container {
		err = m.eachCounted(ctx, owner, func(item Item, _ container.Summary) { items = append(items, item) }, "all")
		return items, err
	}
	items, err = kindOf(kind).list(m, ctx, selection{everyOwner: true})
	return slices.DeleteFunc(items, func(item Item) bool { return item.builtIn || owner != "" && authz.QuotaOwner(item.owner) != owner }), err
}

package namespace

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	timetypes "github.com/docker/docker/api/types/time"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// The daemon cannot prune by name, so a prune is a list and then a removal of each match. As in
// the daemon, an object that cannot be removed, because it has come into use, is passed over.

// pruneFilters is the filters of a prune.
type pruneFilters struct {
	filters.Args
	until time.Time
}

// readPruneFilters accepts labels, and the given keys.
func readPruneFilters(request *engine.Request, accepted ...string) (p pruneFilters, err error) {
	p.Args, err = request.Filters()
	if err != nil {
		return p, err
	}
	for _, key := range p.Keys() {
		if key != "label" && key != "label!" && !slices.Contains(accepted, key) {
			return p, engine.Errorf(http.StatusBadRequest, "invalid filter '%s'", key)
		}
		if key != "label" && key != "label!" && len(p.Get(key)) > 1 {
			return p, engine.Errorf(http.StatusBadRequest, "more than one %s filter specified", key)
		}
	}
	for _, until := range p.Get("until") {
		var seconds, nanoseconds int64
		until, err = timetypes.GetTimestamp(until, time.Now())
		if err == nil {
			seconds, nanoseconds, err = timetypes.ParseTimestamps(until, 0)
		}
		if err != nil {
			return p, engine.Errorf(http.StatusBadRequest, "%v", err)
		}
		p.until = time.Unix(seconds, nanoseconds)
	}
	return p, nil
}

func (p pruneFilters) takes(labels map[string]string, created time.Time) bool {
	excluded := p.Contains("label!") && p.MatchKVList("label!", labels)
	tooNew := !p.until.IsZero() && created.After(p.until)
	return p.MatchKVList("label", labels) && !excluded && !tooNew
}

// pruner is what is particular to the prune of one [Kind].
type pruner struct {
	// filters are the keys that it accepts beside labels.
	filters []string
	// narrow, if set, drops more of the items, or measures them.
	narrow func(*Scope, context.Context, pruneFilters, []Item) ([]Item, error)
	// remove takes an item only if it is not in use.
	remove func(Space, context.Context, Item) error
	report func(removed []Item, reclaimed uint64) any
}

var (
	containerPruner = &pruner{
		filters: []string{"until"},
		remove:  Space.removeStopped,
		report: func(removed []Item, reclaimed uint64) any {
			report := container.PruneReport{SpaceReclaimed: reclaimed}
			for _, item := range removed {
				report.ContainersDeleted = append(report.ContainersDeleted, item.address)
			}
			return report
		},
	}
	volumePruner = &pruner{
		filters: []string{"all"},
		narrow:  (*Scope).narrowVolumes,
		remove:  Space.removeItem,
		report: func(removed []Item, reclaimed uint64) any {
			return volume.PruneReport{VolumesDeleted: append([]string{}, namesOf(removed)...), SpaceReclaimed: reclaimed}
		},
	}
	networkPruner = &pruner{
		filters: []string{"until"},
		narrow: func(s *Scope, ctx context.Context, _ pruneFilters, items []Item) ([]Item, error) {
			return items, s.releaseBridges(ctx, selection{owner: s.name}, 0) // unreported, as the user still sees it
		},
		remove: Space.removeNetworkItem,
		report: func(removed []Item, _ uint64) any { return network.PruneReport{NetworksDeleted: namesOf(removed)} },
	}
)

func namesOf(items []Item) (names []string) {
	for _, item := range items {
		names = append(names, item.Name)
	}
	return names
}

// prune is the handler for the kind that the route is about.
func (s *Scope) prune(ctx context.Context) (*api.Plan, error) {
	kind := kindOf(engine.Kind(s.Route.Resource))
	p, err := readPruneFilters(s.Request, kind.prune.filters...)
	if err != nil {
		return nil, err
	}
	return s.answer(ctx, func(ctx context.Context) (any, error) {
		items, err := kind.list(s.Manager, ctx, selection{owner: s.name, forPrune: true})
		if err != nil {
			return nil, err
		}
		items = slices.DeleteFunc(items, func(item Item) bool { return item.builtIn || item.kept || !p.takes(item.labels, item.Created) })
		if kind.prune.narrow != nil {
			items, err = kind.prune.narrow(s, ctx, p, items)
		}
		if err != nil {
			return nil, err
		}
		var removed []Item
		var reclaimed uint64
		for _, item := range items {
			if kind.prune.remove(s.Space, ctx, item) == nil {
				removed = append(removed, item)
				reclaimed += uint64(max(item.size, 0))
			}
		}
		return kind.prune.report(removed, reclaimed), nil
	})
}

// narrowVolumes drops the named volumes unless the prune takes them, and measures the rest.
func (s *Scope) narrowVolumes(ctx context.Context, p pruneFilters, items []Item) ([]Item, error) {
	named, err := s.prunesNamedVolumes(ctx, p)
	items = slices.DeleteFunc(items, func(item Item) bool { return !named && !engine.IsFullID(item.stored) })
	if err != nil || len(items) == 0 {
		return nil, err
	}
	measured, _ := s.measuredVolumes(ctx) // the prune is right without their sizes
	sizes := map[string]int64{}
	for _, v := range measured {
		sizes[v.Name], _ = measureVolume(v)
	}
	for i := range items {
		items[i].size = sizes[items[i].stored]
	}
	return items, nil
}

// prunesNamedVolumes follows the daemon: from API 1.42 only if asked, and before that always.
func (s *Scope) prunesNamedVolumes(ctx context.Context, p pruneFilters) (bool, error) {
	newest, err := s.lookups.APIVersion(ctx)
	if err != nil {
		return false, err
	}
	if all := p.Get("all"); len(all) > 0 {
		if versions.LessThan(newest, "1.42") {
			return false, engine.Errorf(http.StatusBadRequest, "Invalid filter 'all'")
		}
		named, err := strconv.ParseBool(all[0])
		if err != nil {
			return false, engine.Errorf(http.StatusBadRequest, "invalid filter 'all': %v", err)
		}
		return named, nil
	}
	return versions.LessThan(cmp.Or(s.Version, newest), "1.42"), nil
}

// pruneCacheMounts takes the only part of the build cache that is the namespace's. The rest is shared, so it stays.
func (s *Scope) pruneCacheMounts(ctx context.Context) (*api.Plan, error) {
	return s.answer(ctx, func(ctx context.Context) (any, error) { return s.builds.PruneCacheMounts(ctx, s.name, s.Request) })
}

package namespace

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	timetypes "github.com/docker/docker/api/types/time"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
)

// The daemon cannot prune by name, so a prune is a list and then a removal of each match. As in
// the daemon, an object that cannot be removed, because it has come into use, is passed over.

// pruning is the filters of a prune.
type pruning struct {
	filters.Args
	until time.Time
}

// pruning reads the filters. Labels are always accepted.
func (s *Scope) pruning(accepted ...string) (p pruning, err error) {
	if p.Args, err = s.Filters(); err != nil {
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
		if until, err = timetypes.GetTimestamp(until, time.Now()); err == nil {
			seconds, nanoseconds, err = timetypes.ParseTimestamps(until, 0)
		}
		if err != nil {
			return p, engine.Errorf(http.StatusBadRequest, "%v", err)
		}
		p.until = time.Unix(seconds, nanoseconds)
	}
	return p, nil
}

func (p pruning) takes(labels map[string]string, created time.Time) bool {
	spared := p.Contains("label!") && p.MatchKVList("label!", labels) || !p.until.IsZero() && created.After(p.until)
	return p.MatchKVList("label", labels) && !spared
}

func (s Space) remove(ctx context.Context, kind engine.Kind, address string, query url.Values) error {
	return s.daemon.Call(ctx, http.MethodDelete, "/"+string(kind)+"/"+address, query, nil, nil)
}

// createdBy is the latest moment that a list's whole seconds can stand for.
func createdBy(c container.Summary) time.Time { return time.Unix(c.Created+1, 0) }

func (s *Scope) pruneContainers(ctx context.Context, _ engine.Send) (*http.Response, error) {
	p, err := s.pruning("until")
	if err != nil {
		return nil, err
	}
	containers, err := s.containers(ctx, true)
	if err != nil {
		return nil, err
	}
	var report container.PruneReport
	for _, c := range containers {
		stopped := slices.Contains([]string{container.StateCreated, container.StateExited, container.StateDead}, c.State)
		remove := func(ctx context.Context) error { return s.remove(ctx, engine.Container, c.ID, nil) }
		if stopped && p.takes(c.Labels, createdBy(c)) && s.withSpares(ctx, c.ID, remove) == nil {
			report.ContainersDeleted = append(report.ContainersDeleted, c.ID)
			report.SpaceReclaimed += uint64(max(c.SizeRw, 0))
		}
	}
	return engine.NewReply(http.StatusOK, report)
}

func (s *Scope) pruneNetworks(ctx context.Context, _ engine.Send) (*http.Response, error) {
	p, err := s.pruning("until")
	if err != nil {
		return nil, err
	}
	networks, err := s.networks(ctx, onlyUnused)
	if err != nil {
		return nil, err
	}
	var report network.PruneReport
	for _, n := range networks {
		name, _ := s.plain(n.Name)
		if name != bridge && !n.ConfigOnly && p.takes(n.Labels, n.Created) && s.remove(ctx, engine.Network, n.ID, nil) == nil {
			report.NetworksDeleted = append(report.NetworksDeleted, name)
		}
	}
	return engine.NewReply(http.StatusOK, report)
}

func (s *Scope) pruneVolumes(ctx context.Context, _ engine.Send) (*http.Response, error) {
	p, err := s.pruning("all")
	if err != nil {
		return nil, err
	}
	named, err := s.prunesNamedVolumes(ctx, p)
	if err != nil {
		return nil, err
	}
	volumes, err := s.volumes(ctx, onlyUnused)
	if err != nil {
		return nil, err
	}
	volumes = slices.DeleteFunc(volumes, func(v *volume.Volume) bool {
		return v.Driver != "local" || len(v.Options) > 0 || !named && !isFullID(v.Name) || !p.takes(v.Labels, time.Time{})
	})
	var usage diskUsage
	if len(volumes) > 0 { // only this call gives sizes, and the prune is right without them
		usage, _ = s.readDiskUsage(ctx, "volume")
	}
	sizes := map[string]int64{}
	for _, v := range usage.Volumes {
		if v.UsageData != nil {
			sizes[v.Name] = v.UsageData.Size
		}
	}
	report := volume.PruneReport{VolumesDeleted: []string{}}
	for _, v := range volumes {
		if s.remove(ctx, engine.Volume, v.Name, nil) == nil {
			name, _ := s.plain(v.Name)
			report.VolumesDeleted = append(report.VolumesDeleted, name)
			report.SpaceReclaimed += uint64(max(sizes[v.Name], 0))
		}
	}
	return engine.NewReply(http.StatusOK, report)
}

// prunesNamedVolumes: from API 1.42 only if asked, and before that always.
func (s *Scope) prunesNamedVolumes(ctx context.Context, p pruning) (bool, error) {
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

// pruneNoCache lets "docker system prune" end well. The build cache is shared, so it stays.
func (s *Scope) pruneNoCache(context.Context, engine.Send) (*http.Response, error) {
	return engine.NewReply(http.StatusOK, build.CachePruneReport{})
}

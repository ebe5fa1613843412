package namespace

import (
	"cmp"
	"context"
	"math"
	"net/url"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
)

// holds reports whether an object with that owner is the space's. The nameless space is all namespaces.
func (s Space) holds(owner string) bool { return owner != "" && (owner == s.name || s.name == "") }

// containers lists the namespace's containers, running or not, under their stored names.
func (s Space) containers(ctx context.Context, sizes bool) (list []container.Summary, err error) {
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("name", s.prefix)))
	query.Set("all", "1")
	query.Set("size", strconv.FormatBool(sizes))
	err = s.images.Read(ctx, "/containers/json", query, &list)
	return slices.DeleteFunc(list, func(c container.Summary) bool { return !s.holds(ownerOf(storedName(c.Names))) }), err
}

func isRunning(c container.Summary) bool {
	return c.State == container.StateRunning || c.State == container.StatePaused || c.State == container.StateRestarting
}

var onlyUnused = engine.FilterQuery(filters.NewArgs(filters.Arg("dangling", "true")))

func (s Space) volumes(ctx context.Context, query url.Values) ([]*volume.Volume, error) {
	var list volume.ListResponse
	err := s.lookups.Get(ctx, "/volumes", query, &list)
	own := slices.DeleteFunc(list.Volumes, func(v *volume.Volume) bool { return v == nil || !s.holds(ownerOfVolume(v.Name, v.Labels)) })
	for _, v := range own {
		if isFullID(v.Name) {
			s.owners.Add(v.Name, v.Labels[ownerLabel])
		}
	}
	return own, err
}

// networks lists the namespace's networks, its bridge included.
func (s Space) networks(ctx context.Context, query url.Values) (list []network.Summary, err error) {
	err = s.lookups.Get(ctx, "/networks", query, &list)
	return slices.DeleteFunc(list, func(n network.Summary) bool { return !s.holds(ownerOf(n.Name)) }), err
}

// Usage is an amount of each thing that a quota can limit. Memory is in bytes.
type Usage struct{ Containers, Volumes, Networks, Memory, NanoCPUs int64 }

// Usages counts what each namespace holds. Stopped containers count, as they may start at any
// time; the bridge does not. Containers without a limit add nothing to Memory or NanoCPUs.
func (m *Manager) Usages(ctx context.Context) (map[string]Usage, error) {
	return Space{Manager: m, prefix: "ns-"}.count(ctx, Usage{1, 1, 1, 1, 1})
}

// count fills in, by owner, at least the amounts that are not zero in wanted.
func (s Space) count(ctx context.Context, wanted Usage) (map[string]Usage, error) {
	used := map[string]Usage{}
	add := func(owner string, more Usage) {
		total := used[owner]
		for _, amount := range Amounts {
			*amount.Of(&total) = sum(*amount.Of(&total), max(*amount.Of(&more), 0))
		}
		used[owner] = total
	}
	if wanted.Volumes != 0 {
		volumes, err := s.volumes(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			add(ownerOfVolume(v.Name, v.Labels), Usage{Volumes: 1})
		}
	}
	if wanted.Networks != 0 {
		networks, err := s.networks(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, n := range networks {
			if owner := ownerOf(n.Name); n.Name != s.Space(owner).prefix+bridge {
				add(owner, Usage{Networks: 1})
			}
		}
	}
	if wanted.Containers|wanted.Memory|wanted.NanoCPUs == 0 {
		return used, nil
	}
	containers, err := s.containers(ctx, false)
	for _, c := range containers {
		var limits container.Resources
		if wanted.Memory|wanted.NanoCPUs != 0 {
			if limits, err = s.limitsOf(ctx, c.ID); engine.IsNotFound(err) {
				err = nil
				continue
			} else if err != nil {
				return nil, err
			}
		}
		add(ownerOf(storedName(c.Names)), Usage{Containers: 1, Memory: limits.Memory, NanoCPUs: nanoCPUs(limits)})
	}
	return used, err
}

func (s Space) limitsOf(ctx context.Context, id string) (container.Resources, error) {
	var found struct{ HostConfig container.Resources }
	err := s.inspect(ctx, engine.Container, id, &found)
	return found.HostConfig, err
}

// sum adds amounts that are not negative, and cannot overflow.
func sum(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// nanoCPUs is a container's CPU limit in either of its spellings, or 0 if it has none.
func nanoCPUs(r container.Resources) int64 {
	if r.CPUQuota == 0 || r.NanoCPUs < 0 {
		return max(r.NanoCPUs, 0)
	}
	period := cmp.Or(max(r.CPUPeriod, 0), engine.CPUPeriod)
	if r.CPUQuota < 0 {
		return 0
	}
	return max(r.NanoCPUs, int64(min(math.Ceil(float64(r.CPUQuota)/float64(period)*1e9), 1<<62)))
}

package namespace

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// diskUsage is the report of GET /system/df, without the build cache, which is shared.
type diskUsage struct {
	LayersSize int64
	Images     []image.Summary
	Containers []container.Summary
	Volumes    []volume.Volume
	BuildCache [0]struct{} // decodes any list to an empty one

	// From API 1.52 clients read these in place of the lists.
	ImageUsage     *totals[image.Summary]     `json:",omitempty"`
	ContainerUsage *totals[container.Summary] `json:",omitempty"`
	VolumeUsage    *totals[volume.Volume]     `json:",omitempty"`
}

type totals[T any] struct {
	ActiveCount, TotalCount, Reclaimable, TotalSize int64
	Items                                           []T `json:",omitempty"`
}

func total[T any](items []T, measure func(T) (size int64, active bool)) *totals[T] {
	t := &totals[T]{TotalCount: int64(len(items)), Items: items}
	for _, item := range items {
		size, active := measure(item)
		t.TotalSize += max(size, 0)
		if active {
			t.ActiveCount++
		} else {
			t.Reclaimable += max(size, 0)
		}
	}
	return t
}

// engine29 is the API version that brought totals to the report, and dropped the legacy address fields.
const engine29 = "1.52"

// usageLists maps the members of the daemon's report to the kinds of their rows.
var usageLists = map[string]engine.Kind{
	"Containers": engine.Container, "ContainerUsage": engine.Container,
	"Volumes": engine.Volume, "VolumeUsage": engine.Volume,
	"Images": engine.Image, "ImageUsage": engine.Image,
}

// readDiskUsage gets the namespace's containers, volumes and images as lists: the daemon's
// totals cannot be split by owner.
func (s *Scope) readDiskUsage(ctx context.Context, types ...string) (usage diskUsage, err error) {
	view := s.Images(ctx)
	reply, err := s.imageStore.OpenList(ctx, "/system/df", url.Values{"type": types, "verbose": {"1"}})
	if err != nil {
		return usage, err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	err = engine.KeepRows(reply, func(list string, row []byte) (bool, error) {
		kind, known := usageLists[list]
		if !known {
			return false, nil
		}
		if kind == engine.Image {
			return view.MaySee(row)
		}
		found, err := readStub(row)
		return s.showsOwn(kind, found), err
	})
	if err == nil {
		err = engine.Peek(reply, &usage)
	}
	return diskUsage{
		Images:     usage.ImageUsage.itemsOr(usage.Images),
		Containers: usage.ContainerUsage.itemsOr(usage.Containers),
		Volumes:    usage.VolumeUsage.itemsOr(usage.Volumes),
	}, err
}

func (t *totals[T]) itemsOr(list []T) []T {
	if t == nil {
		return list
	}
	return append([]T{}, t.Items...)
}

func (s *Scope) diskUsage(ctx context.Context) (*api.Plan, error) {
	measured := slices.DeleteFunc(slices.Clone(Kinds), func(kind *Kind) bool { return kind.measure == nil })
	types := s.Query["type"]
	if types == nil { // the daemon then has no build cache to measure
		for _, kind := range measured {
			types = append(types, kind.usageType)
		}
	}
	return s.answer(ctx, func(ctx context.Context) (any, error) {
		usage, err := s.readDiskUsage(ctx, types...)
		if err != nil {
			return nil, err
		}
		for _, kind := range measured {
			if err := kind.measure(s, ctx, &usage); err != nil {
				return nil, err
			}
		}
		newest, err := s.lookups.APIVersion(ctx)
		if versions.LessThan(cmp.Or(s.Version, newest), engine29) {
			usage.ImageUsage, usage.ContainerUsage, usage.VolumeUsage = nil, nil, nil
		}
		return usage, err
	})
}

func (s *Scope) measureContainers(_ context.Context, usage *diskUsage) error {
	usage.ContainerUsage = total(usage.Containers, func(c container.Summary) (int64, bool) { return c.SizeRw, isRunning(c) })
	return nil
}

func (s *Scope) measureVolumes(_ context.Context, usage *diskUsage) error {
	usage.VolumeUsage = total(usage.Volumes, measureVolume)
	return nil
}

func measureVolume(v volume.Volume) (size int64, inUse bool) {
	if v.UsageData == nil {
		return 0, false
	}
	return v.UsageData.Size, v.UsageData.RefCount > 0
}

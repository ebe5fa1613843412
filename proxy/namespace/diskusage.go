package namespace

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/api/types/volume"
	"golang.org/x/sync/errgroup"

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

// diskUsage measures each kind that is asked for, side by side. The daemon's own report would
// measure everyone's objects, and its totals cannot be split by owner.
func (s *Scope) diskUsage(ctx context.Context) (*api.Plan, error) {
	measured := slices.DeleteFunc(slices.Clone(Kinds), func(kind *Kind) bool { return kind.measure == nil })
	types := s.Query["type"]
	for _, asked := range types {
		if asked != "build-cache" && !slices.ContainsFunc(measured, func(kind *Kind) bool { return kind.usageType == asked }) {
			return nil, engine.Errorf(http.StatusBadRequest, "unknown object type: %s", asked)
		}
	}
	return s.answer(ctx, func(ctx context.Context) (any, error) {
		var usage diskUsage
		group, ctx := errgroup.WithContext(ctx)
		for _, kind := range measured {
			if types == nil || slices.Contains(types, kind.usageType) {
				group.Go(func() error { return kind.measure(s, ctx, &usage) })
			}
		}
		newest, err := s.lookups.APIVersion(ctx)
		err = cmp.Or(group.Wait(), err)
		if versions.LessThan(cmp.Or(s.Version, newest), engine29) {
			usage.ImageUsage, usage.ContainerUsage, usage.VolumeUsage = nil, nil, nil
		}
		return usage, err
	})
}

func (s *Scope) measureContainers(ctx context.Context, usage *diskUsage) error {
	usage.Containers = []container.Summary{}
	err := s.eachContainer(ctx, selection{owner: s.name, sized: true}, func(_ Item, c container.Summary) {
		c.ImageManifestDescriptor = nil // as in the daemon's report
		usage.Containers = append(usage.Containers, c)
	})
	usage.ContainerUsage = total(usage.Containers, func(c container.Summary) (int64, bool) { return c.SizeRw, isRunning(c) })
	return err
}

func (s *Scope) measureVolumes(ctx context.Context, usage *diskUsage) (err error) {
	usage.Volumes, err = s.measuredVolumes(ctx)
	usage.VolumeUsage = total(usage.Volumes, measureVolume)
	return err
}

// measuredVolumes lists the namespace's local volumes with their sizes. The daemon gives those only
// in its report, for everyone's volumes at once.
func (s Space) measuredVolumes(ctx context.Context) ([]volume.Volume, error) {
	reply, err := s.openVolumeReport(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	err = engine.KeepRows(reply, func(list string, row []byte) (bool, error) {
		if list != "Volumes" && list != "VolumeUsage" { // engines before 23 report every kind
			return false, nil
		}
		found, err := readStub(row)
		return s.showsOwn(engine.Volume, found), err
	})
	var report diskUsage
	if err == nil {
		err = engine.Peek(reply, &report)
	}
	if report.VolumeUsage != nil {
		report.Volumes = report.VolumeUsage.Items
	}
	return append([]volume.Volume{}, report.Volumes...), err
}

// openVolumeReport waits its turn on engines before 23, which make one report at a time and refuse
// whoever asks meanwhile.
func (s Space) openVolumeReport(ctx context.Context) (*http.Response, error) {
	const pause = 100 * time.Millisecond
	for {
		reply, err := s.imageStore.OpenList(ctx, "/system/df", url.Values{"type": {"volume"}, "verbose": {"1"}})
		if err == nil || !strings.Contains(engine.AsError(err).Message, "disk usage operation is already running") {
			return reply, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func measureVolume(v volume.Volume) (size int64, inUse bool) {
	if v.UsageData == nil {
		return 0, false
	}
	return v.UsageData.Size, v.UsageData.RefCount > 0
}

package namespace

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
)

// publicInfo are the fields of /info that clients choose features by. The rest describe the host.
var publicInfo = []string{
	"ServerVersion", "OSType", "OSVersion", "OperatingSystem", "KernelVersion", "Architecture", "NCPU", "MemTotal", "SystemTime",
	"Driver", "DriverStatus", "LoggingDriver", "CgroupDriver", "CgroupVersion", "DefaultRuntime", "Isolation", "InitBinary",
	"SecurityOptions", "ExperimentalBuild", "LiveRestoreEnabled", "IndexServerAddress", "IPv4Forwarding", "OomKillDisable",
	"MemoryLimit", "SwapLimit", "KernelMemory", "KernelMemoryTCP", "CpuCfsPeriod", "CpuCfsQuota", "CPUShares", "CPUSet", "PidsLimit",
}

func (s *Scope) info(ctx context.Context, send engine.Send) (*http.Response, error) {
	containers, err := s.containers(ctx, false)
	if err != nil {
		return nil, err
	}
	images, err := s.countImages(ctx)
	if err != nil {
		return nil, err
	}
	states := map[string]int{}
	for _, c := range containers {
		states[c.State]++
	}
	running, paused := states[container.StateRunning]+states[container.StateRestarting], states[container.StatePaused]
	reply, err := send(ctx)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	return reply, engine.Rewrite(reply, func(out, in []byte) ([]byte, error) {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(in, &fields); err != nil {
			return nil, err
		}
		maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool { return !slices.Contains(publicInfo, key) })
		own := map[string]json.RawMessage{
			"Name": encode(s.name), "Images": encode(images), "Containers": encode(len(containers)),
			"ContainersRunning": encode(running), "ContainersPaused": encode(paused), "ContainersStopped": encode(len(containers) - running - paused),
			"Swarm": encode(swarm.Info{LocalNodeState: swarm.LocalNodeStateInactive}),
		}
		maps.Copy(own, fields)
		return append(append(out, encode(own)...), '\n'), nil
	})
}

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
		if t.TotalSize += max(size, 0); active {
			t.ActiveCount++
		} else {
			t.Reclaimable += max(size, 0)
		}
	}
	return t
}

// engine29 is the API version that brought totals to the report, and dropped the legacy address fields.
const engine29 = "1.52"

// readDiskUsage gets the whole host's report as lists, as totals cannot be split by owner.
func (s Space) readDiskUsage(ctx context.Context, types ...string) (diskUsage, error) {
	var usage diskUsage
	err := s.images.Read(ctx, "/system/df", url.Values{"type": types, "verbose": {"1"}}, &usage)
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

func (s *Scope) diskUsage(ctx context.Context, _ engine.Send) (*http.Response, error) {
	types := s.Query["type"]
	if types == nil {
		types = []string{"container", "image", "volume"} // spares the daemon the build cache
	}
	usage, err := s.readDiskUsage(ctx, types...)
	if err != nil {
		return nil, err
	}
	usage.Containers = slices.DeleteFunc(usage.Containers, func(c container.Summary) bool { return ownerOf(storedName(c.Names)) != s.name })
	usage.Volumes = slices.DeleteFunc(usage.Volumes, func(v volume.Volume) bool { return ownerOfVolume(v.Name, v.Labels) != s.name })
	if err := s.ownImages(ctx, &usage); err != nil {
		return nil, err
	}
	newest, err := s.lookups.APIVersion(ctx)
	if err != nil {
		return nil, err
	}
	if !versions.LessThan(cmp.Or(s.Version, newest), engine29) {
		usage.ImageUsage = total(usage.Images, func(i image.Summary) (int64, bool) { return i.Size, i.Containers > 0 })
		usage.ContainerUsage = total(usage.Containers, func(c container.Summary) (int64, bool) { return c.SizeRw, isRunning(c) })
		usage.VolumeUsage = total(usage.Volumes, func(v volume.Volume) (int64, bool) {
			if v.UsageData == nil {
				return 0, false
			}
			return v.UsageData.Size, v.UsageData.RefCount > 0
		})
	}
	return engine.NewReply(http.StatusOK, usage)
}

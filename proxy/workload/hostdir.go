package workload

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/docker/docker/api/types/volume"
	"github.com/moby/sys/mountinfo"

	"dockgate/engine"
)

// inVolume matches the root of a mount that is a Docker volume, or a part of one.
var inVolume = regexp.MustCompile(`/volumes/([\w.-]+)/_data(/.*)?$`)

// FindHostDir sets HostDir if Dir lies in one of the daemon's volumes, as it does for the gateway's image.
func (w *Workloads) FindHostDir(ctx context.Context) error {
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { // without /proc, it is not in a container
		return !strings.HasPrefix(w.Dir+"/", m.Mountpoint+"/"), false
	})
	if len(mounts) == 0 {
		return nil
	}
	innermost := mounts[0]
	for _, m := range mounts {
		if len(m.Mountpoint) >= len(innermost.Mountpoint) {
			innermost = m
		}
	}
	parts := inVolume.FindStringSubmatch(innermost.Root)
	if parts == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute) // a daemon answers only once it has started its containers
	defer cancel()
	var found volume.Volume
	err := w.Daemon.Get(ctx, "/volumes/"+parts[1], nil, &found)
	if engine.IsNotFound(err) { // it is another daemon's
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot ask where the volume %s is: %w", parts[1], err)
	}
	w.HostDir = path.Join(found.Mountpoint, parts[2], w.Dir[len(innermost.Mountpoint):])
	return nil
}

package hostpath

import (
	"context"
	"net/http"
	"path"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
)

// PlainLabel marks a volume's mount whose subpath must pass no symlink. The daemon keeps a subpath
// only within the whole volume, and such a mount was made for a container that sees less of it.
const PlainLabel = "dockgate.plain-subpath"

// Locate follows the symlinks of source as a container with the volume's mount seen would, and
// returns where it ends, relative to that mount. It refuses a path that leaves the mount, or whose end
// is not allowed. A missing one becomes a folder if creates is set, and is otherwise refused.
func (p *Preparer) Locate(
	ctx context.Context, seen mount.Mount, source string, creates bool, allowed func(end string) bool,
) (string, error) {
	probe, err := p.openProbeWith(ctx, seen)
	if err != nil {
		return "", failed(err)
	}
	defer probe.close(ctx)
	targets, err := probe.resolve(ctx, []string{source})
	if err != nil {
		return "", err
	}
	relative, stays := below(seen.Target, targets[0])
	if !stays || !allowed(targets[0]) {
		return "", engine.Errorf(http.StatusForbidden, "forbidden: %q: a symlink leads out of the volume at %q", source, seen.Target)
	}
	exists, err := probe.exists(ctx, targets[0])
	switch {
	case err != nil || exists:
		return relative, err
	case creates:
		return relative, probe.makeFolders(ctx, seen.Target, []string{relative})
	}
	return "", missingSource(source)
}

// CheckPlain refuses the mounts with [PlainLabel] whose subpath has got a symlink since the create.
func (p *Preparer) CheckPlain(ctx context.Context, mounts []mount.Mount) error {
	for _, m := range mounts {
		if m.VolumeOptions == nil || m.Source == "" {
			continue
		}
		if _, marked := m.VolumeOptions.Labels[PlainLabel]; !marked {
			continue
		}
		whole := mount.Mount{
			Type: mount.TypeVolume, Source: m.Source, Target: "/volume", ReadOnly: true, VolumeOptions: &mount.VolumeOptions{NoCopy: true},
		}
		source := path.Join(whole.Target, m.VolumeOptions.Subpath)
		_, err := p.Locate(ctx, whole, source, false, func(end string) bool { return end == source })
		if err != nil && !slices.Contains([]int{http.StatusBadRequest, http.StatusForbidden}, engine.AsError(err).Status) {
			return err
		}
		if err != nil {
			return engine.Errorf(http.StatusForbidden,
				"forbidden: the source of the bind at %q is gone, or now passes a symlink; create the container again", m.Target)
		}
	}
	return nil
}

// missingSource is in the daemon's words, which tools look for.
func missingSource(source string) error {
	return engine.Errorf(http.StatusBadRequest, `invalid mount config for type "bind": bind source path does not exist: %s`, source)
}

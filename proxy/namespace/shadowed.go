package namespace

import (
	"context"
	"net/http"
	"path"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// For a relative path, as in "VOLUME data", the daemon makes a volume with no label whatever the
// request mounts. The namespace's own mount at "/data" goes on top of it. Such a shadowed volume never
// gets the container's writes, and nobody could remove it once the container is gone.

// shadowedVolumes is the journal's entry for the removal of a container that has some.
type shadowedVolumes struct {
	Names []string `json:"names"`
}

func (s *Scope) removeContainer(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil || s.Bool("v") {
		return plan, err
	}
	send := plan.Call
	plan.Call = func(ctx context.Context) (reply *http.Response, err error) {
		err = s.withShadowed(ctx, s.Target().Address, func(ctx context.Context) error {
			reply, err = send(ctx) //nolint:bodyclose // It is returned.
			return err
		})
		return reply, err
	}
	return plan, nil
}

// removeStopped is the removal of a prune.
func (s Space) removeStopped(ctx context.Context, item Item) error {
	return s.withShadowed(ctx, item.address, func(ctx context.Context) error { return s.removeItem(ctx, item) })
}

// withShadowed calls remove for the container at address, and then removes its shadowed volumes.
func (s Space) withShadowed(ctx context.Context, address string, remove func(context.Context) error) error {
	var c struct {
		Mounts     []container.MountPoint
		HostConfig struct{ Tmpfs map[string]string }
	}
	if err := s.inspect(ctx, engine.Container, address, &c); unlessAbsent(err, address) != nil {
		return err
	}
	var shadowed shadowedVolumes
	for _, m := range c.Mounts {
		// A container that the host made may have nothing on top, and then the volume holds its data.
		_, underTmpfs := c.HostConfig.Tmpfs["/"+m.Destination]
		underMount := slices.ContainsFunc(c.Mounts, func(top container.MountPoint) bool { return top.Destination == "/"+m.Destination })
		if m.Type == mount.TypeVolume && !path.IsAbs(m.Destination) && (underTmpfs || underMount) {
			shadowed.Names = append(shadowed.Names, m.Name)
		}
	}
	if shadowed.Names == nil {
		return remove(ctx)
	}
	entry, err := s.removals.Begin(shadowed)
	if err != nil {
		return err
	}
	defer entry.Abandon()
	ctx = context.WithoutCancel(ctx) // the daemon finishes a removal whose client left
	err = remove(ctx)
	if s.removeUnused(ctx, shadowed) == nil {
		entry.Done()
	}
	return err
}

// removeUnused removes those of the volumes that no container has. The daemon refuses the others.
func (m *Manager) removeUnused(ctx context.Context, volumes shadowedVolumes) error {
	for _, name := range volumes.Names {
		err := m.writer.Call(ctx, http.MethodDelete, "/volumes/"+name, nil, nil, nil)
		if err != nil && !engine.AsError(err).Relayed {
			return err
		}
	}
	return nil
}

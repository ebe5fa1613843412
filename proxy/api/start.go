package api

import (
	"context"
	"net/http"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/hostpath"
)

// CompleteStart ends the plan of a container's start or restart in the same way in every scope.
func (c *Call) CompleteStart(plan *Plan) {
	plan.Before = append(plan.Before, c.readyMounts)
	plan.After = append(plan.After, explainMounts)
}

// readyMounts creates the folders of binds that were removed since the create. That skips a
// container that has never run, so that "docker run" does the work only once.
func (c *Call) readyMounts(ctx context.Context) error {
	inspected, err := Decode[struct {
		State      struct{ Status string }
		HostConfig struct{ Mounts []mount.Mount }
		Mounts     []container.MountPoint
	}](ctx, c, c.Target())
	if err != nil || inspected == nil {
		return err
	}
	if inspected.State.Status != container.StateCreated {
		c.HostPaths.Restore(ctx, hostpath.SubpathsOf(inspected.HostConfig.Mounts))
	}
	if err := c.HostPaths.CheckPlain(ctx, inspected.HostConfig.Mounts); err != nil || c.Sockets == nil {
		return err
	}
	return c.Sockets.Link(ctx, inspected.Mounts)
}

// explainMounts rewords a failed start, where the daemon reports a confined bind under names that the user never typed.
func explainMounts(_ context.Context, reply *http.Response) error {
	if reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) { return append(out, hostpath.Explain(in)...), nil })
}

package api

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/hostpath"
)

// CompleteCreate ends the plan of a container's create in the same way in every scope: it places
// the gateway's sockets, and keeps binds within their grants. It comes last, as the volumes that
// it adds belong to no namespace.
func (c *Call) CompleteCreate(ctx context.Context, plan *Plan) error {
	if c.Sockets != nil {
		if err := c.Sockets.Place(ctx, plan); err != nil {
			return err
		}
	}
	config := &plan.Request.Body.(*engine.ContainerCreate).HostConfig
	if masked := c.Grant.MaskedPaths(config.MaskedPaths); !slices.Equal(masked, config.MaskedPaths) {
		config.MaskedPaths = masked
		plan.Request.BodyChanged()
	}
	hostpath.Confine(c.Grant, plan.Request)
	plan.Before = append(plan.Before, func(ctx context.Context) error {
		return c.HostPaths.Prepare(ctx, hostpath.SubpathsOf(config.Mounts))
	})
	return nil
}

// CompleteStart ends the plan of a container's start or restart in the same way in every scope.
func (c *Call) CompleteStart(plan *Plan) {
	plan.Before = append(plan.Before, c.restoreSubpaths)
	plan.After = append(plan.After, explainMounts)
}

// restoreSubpaths creates the folders of binds that were removed since the create. It skips a
// container that has never run, so that "docker run" does that work only once.
func (c *Call) restoreSubpaths(ctx context.Context) error {
	object, err := c.Objects.Lookup(ctx, c.Target())
	if err != nil || object == nil {
		return err
	}
	var inspected struct {
		State      struct{ Status string }
		HostConfig struct{ Mounts []mount.Mount }
	}
	if err := json.Unmarshal(object.JSON, &inspected); err != nil {
		return err
	}
	if inspected.State.Status != container.StateCreated {
		c.HostPaths.Restore(ctx, hostpath.SubpathsOf(inspected.HostConfig.Mounts))
	}
	return nil
}

// explainMounts rewords a failed start, where the daemon reports a confined bind under names that the user never typed.
func explainMounts(_ context.Context, reply *http.Response) error {
	if reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) { return append(out, hostpath.Explain(in)...), nil })
}

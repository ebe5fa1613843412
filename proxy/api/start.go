package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/hostpath"
)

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

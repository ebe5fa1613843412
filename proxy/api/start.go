package api

import (
	"context"
	"net/http"
	"net/url"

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

// starting is what a start needs to know of its container.
type starting struct {
	ID    string
	State struct {
		Status  string
		Running bool
	}
	HostConfig struct {
		AutoRemove bool
		Mounts     []mount.Mount
	}
	Mounts []container.MountPoint
}

// readyMounts creates the folders of binds that were removed since the create. That skips a
// container that has never run, so that "docker run" does the work only once.
func (c *Call) readyMounts(ctx context.Context) error {
	inspected, err := Decode[starting](ctx, c, c.Target())
	if err != nil || inspected == nil {
		return err
	}
	if inspected.State.Status != container.StateCreated {
		c.HostPaths.Restore(ctx, hostpath.SubpathsOf(inspected.HostConfig.Mounts))
	}
	err = c.HostPaths.CheckPlain(ctx, inspected.HostConfig.Mounts)
	if err == nil && c.Sockets != nil {
		err = c.Sockets.Link(ctx, inspected.Mounts)
	}
	if err != nil && inspected.HostConfig.AutoRemove && !inspected.State.Running {
		c.removeContainer(ctx, inspected.ID) // as the daemon does when a start fails: "docker run --rm" waits for it
	}
	return err
}

// removeContainer reports nothing, as its caller has a failure of its own to report.
func (c *Call) removeContainer(ctx context.Context, id string) {
	request, err := engine.ParseTarget(http.MethodDelete, &url.URL{Path: "/containers/" + id, RawQuery: "v=1"})
	if err != nil {
		return
	}
	request.Header = http.Header{}
	reply, err := c.Send(ctx, request)
	if err == nil {
		_ = reply.Body.Close()
	}
}

// explainMounts rewords a failed start, where the daemon reports a confined bind under names that the user never typed.
func explainMounts(_ context.Context, reply *http.Response) error {
	if reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) { return append(out, hostpath.Explain(in)...), nil })
}

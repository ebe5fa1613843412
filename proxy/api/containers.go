package api

import (
	"context"
	"net/http"

	"dockgate/authz/host"
	"dockgate/engine"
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
	c.Grant.Apply(plan.Request)
	plan.Before = append(plan.Before, func(ctx context.Context) error { return c.HostPaths.Prepare(ctx, c.Grant.Subpaths()) })
	return nil
}

// ExplainMounts is the [ReplyStep] of a start. The daemon reports a failure to mount a confined
// bind under names that the user never typed.
func ExplainMounts(_ context.Context, reply *http.Response) error {
	if reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) { return append(out, host.Explain(in)...), nil })
}

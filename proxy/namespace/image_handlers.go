package namespace

import (
	"context"
	"net/http"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// imageHandler is the handler of a route on images. Its functions get a Scope whose Request is the plan's.
type imageHandler struct {
	// rewrite, if set, refuses the request or completes it, and only reads.
	rewrite func(*Scope, context.Context) error
	// call takes the place of sending the request.
	call func(*Scope, context.Context, engine.Send) (*http.Response, error)
}

func (h imageHandler) prepare(s *Scope, ctx context.Context) (*api.Plan, error) { //nolint:revive // It is a handler.
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	call, bound := *s.Call, *s
	call.Request = plan.Request
	bound.Call = &call
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) { return h.call(&bound, ctx, send) }
	if h.rewrite == nil {
		return plan, nil
	}
	return plan, h.rewrite(&bound, ctx)
}

package namespace

import (
	"context"
	"errors"
	"slices"

	"dockgate/engine"
)

// AsInspected turns the daemon's description of ref into what the caller's own inspect would show.
func (s *Scope) AsInspected(ctx context.Context, ref *engine.Ref, description []byte) ([]byte, error) {
	kind := ref.Kind
	if kind == engine.Exec {
		kind = engine.Container
	}
	route := engine.Routes[slices.IndexFunc(engine.Routes, func(r *engine.Route) bool { return r.Right == engine.Right("get "+kind) })]
	inspect := *s.Call
	inspect.Request = &engine.Request{Route: route}
	m := &mapper{Scope: s.Enter(s.limits, &inspect), ctx: ctx}
	plain, err := route.Reply.Edit(nil, description, m.visit)
	if errors.Is(err, engine.ErrOmit) {
		return nil, missing(ref.Kind, ref.Typed)
	}
	return plain, err
}

package proxy

import (
	"context"

	"dockgate/engine"
)

// Recover starts to undo what an earlier run left half-way when it was killed. It is called before
// the first request, with a name that is the same in each run and no other gateway's.
func (g *Gateway) Recover(ctx context.Context, name string) {
	store := g.namespaces.ImageStore()
	store.Gateway = name
	go store.Recover(ctx)
}

// awaitLoans keeps a request that names images of the host's apart from the pushes that borrow their tags.
func (g *Gateway) awaitLoans(x *exchange) error {
	for _, ref := range x.Refs {
		if ref.Kind == engine.Image && ref.Role != engine.Remote && (x.scope == nil || ref.Borrowed) {
			if err := g.namespaces.ImageStore().Use(x.ctx, ref.Typed); err != nil {
				return err
			}
		}
	}
	return nil
}

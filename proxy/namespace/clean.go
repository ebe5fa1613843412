package namespace

import (
	"context"
	"slices"
	"time"

	"dockgate/engine"
)

// Items lists the objects of the namespace and of its sandboxes, in an order in which they can be removed.
func (s Space) Items(ctx context.Context) (all []Item, err error) {
	for _, kind := range Kinds {
		owners, err := s.withSandboxes(ctx, kind)
		if err != nil {
			return nil, err
		}
		for _, owner := range owners {
			items, err := kind.list(s.Manager, ctx, selection{owner: owner})
			if err != nil {
				return nil, err
			}
			all = append(all, items...)
		}
	}
	return all, nil
}

// OlderThan keeps the items from before moment that no newer container uses. The daemon would
// let a stopped container's network go.
func OlderThan(items []Item, moment time.Time) []Item {
	needed := map[string]bool{}
	for _, item := range items {
		for _, stored := range item.uses {
			needed[stored] = needed[stored] || item.Created.After(moment)
		}
	}
	return slices.DeleteFunc(items, func(item Item) bool { return item.Created.After(moment) || needed[item.stored] })
}

// Remove deletes an item, and stops it first if it is a running container.
func (s Space) Remove(ctx context.Context, item Item) error {
	if err := kindOf(item.Kind).remove(s.Space(item.owner), ctx, item); err != nil && !engine.IsNotFound(err) {
		return err
	}
	if isMirror(item.stored) {
		return s.mirrorUses.Remove(item.stored)
	}
	return nil
}

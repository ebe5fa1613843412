package namespace

import (
	"context"
	"slices"
	"time"

	"dockgate/engine"
)

// Items lists the namespace's objects, in an order in which they can be removed.
func (s Space) Items(ctx context.Context) (all []Item, err error) {
	for _, kind := range Kinds {
		items, err := kind.list(s.Manager, ctx, selection{owner: s.name})
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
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
	if err := kindOf(item.Kind).remove(s, ctx, item); !engine.IsNotFound(err) {
		return err
	}
	return nil
}

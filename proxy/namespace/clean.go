package namespace

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"dockgate/engine"
)

// Item is an object of a namespace's.
type Item struct {
	Kind    engine.Kind
	Name    string // the plain one
	Created time.Time

	address string
	uses    []string // the stored names of a container's networks and volumes, and its image's ID
	stored  string
}

// Items lists the namespace's objects, in an order in which they can be removed.
func (s Space) Items(ctx context.Context) (items []Item, err error) {
	add := func(kind engine.Kind, stored, address string, created time.Time) {
		name, _ := s.plain(stored)
		items = append(items, Item{Kind: kind, Name: name, Created: created, address: address, stored: stored})
	}
	containers, err := s.containers(ctx, false)
	if err != nil {
		return nil, err
	}
	for _, c := range containers {
		add(engine.Container, storedName(c.Names), c.ID, createdBy(c))
		item := &items[len(items)-1]
		if c.NetworkSettings != nil {
			item.uses = slices.Collect(maps.Keys(c.NetworkSettings.Networks))
		}
		for _, m := range c.Mounts {
			item.uses = append(item.uses, m.Name)
		}
		item.uses = append(item.uses, c.ImageID)
	}
	networks, err := s.networks(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, n := range networks {
		add(engine.Network, n.Name, n.ID, n.Created)
	}
	volumes, err := s.volumes(ctx, nil)
	for _, v := range volumes {
		created, unknown := time.Parse(time.RFC3339, v.CreatedAt)
		if unknown != nil { // some drivers do not say, and then it may be new
			created = time.Now()
		}
		add(engine.Volume, v.Name, v.Name, created.Add(time.Second))
	}
	if err != nil {
		return nil, err
	}
	images, err := s.imageItems(ctx)
	return append(items, images...), err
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
	if item.Kind == engine.Image {
		return s.removeImageItem(ctx, item)
	}
	var query url.Values
	if item.Kind == engine.Container {
		query = url.Values{"force": {"1"}, "v": {"1"}} // one that the host recreated may have anonymous volumes with no label
	}
	if err := s.remove(ctx, item.Kind, item.address, query); !engine.IsNotFound(err) {
		return err
	}
	return nil
}

package namespace

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
)

// Item is an object of a namespace's, of any kind.
type Item struct {
	Kind    engine.Kind
	Name    string // the plain one
	Created time.Time

	owner   string
	stored  string
	address string
	labels  map[string]string // in the user's view
	uses    []string          // the stored names of a container's networks and volumes, and its image's ID
	size    int64
	// builtIn is for the bridge, which is not counted or pruned. kept is for others that no prune takes.
	builtIn, kept bool
}

// selection says which items to list.
type selection struct {
	// owner is the namespace. It is not read if everyOwner is set, and items then have no labels.
	owner      string
	everyOwner bool
	// label, if set, is one that a container must have.
	label string
	// forPrune leaves out what is in use, and asks for sizes where the list has them.
	forPrune bool
	// sized asks for the sizes of containers.
	sized bool
}

func (from selection) takes(owner string) bool {
	return owner != "" && (from.everyOwner || owner == from.owner)
}

func (m *Manager) newItem(from selection, kind engine.Kind, found stub) Item {
	space := m.Space(found.owner(kind))
	item := Item{Kind: kind, owner: space.name, stored: found.storedName(), address: cmp.Or(found.ID, found.Name)}
	item.Name, _ = space.plain(item.stored)
	if !from.everyOwner {
		item.labels = space.showLabels(found.Labels)
	}
	return item
}

// eachRow hands over the selected rows of one of the daemon's lists, as they arrive. Other rows are
// not kept, so no list fails over another namespace's objects.
func eachRow[T any](
	ctx context.Context, m *Manager, kind engine.Kind, from selection, path string, query url.Values, handle func(Item, T),
) error {
	reply, err := m.imageStore.OpenList(ctx, path, query)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	return engine.KeepRows(reply, func(_ string, data []byte) (bool, error) {
		found, err := readStub(data)
		if err != nil || !from.takes(found.owner(kind)) {
			return false, err
		}
		var row T
		err = json.Unmarshal(data, &row)
		handle(m.newItem(from, kind, found), row)
		return false, err
	})
}

func (m *Manager) eachContainer(ctx context.Context, from selection, handle func(Item, container.Summary)) error {
	pattern := m.Space(from.owner).namePattern()
	if from.everyOwner {
		pattern = "/" + storedPrefix
	}
	args := filters.NewArgs(filters.Arg("name", pattern))
	if from.label != "" {
		args.Add("label", from.label)
	}
	query := engine.FilterQuery(args)
	query.Set("all", "1")
	if from.forPrune || from.sized {
		query.Set("size", "1")
	}
	return eachRow(ctx, m, engine.Container, from, "/containers/json", query, handle)
}

// containers lists the namespace's containers, running or not, under their stored names.
func (s Space) containers(ctx context.Context) (list []container.Summary, err error) {
	err = s.eachContainer(ctx, selection{owner: s.name}, func(_ Item, c container.Summary) { list = append(list, c) })
	return list, err
}

func isRunning(c container.Summary) bool {
	return c.State == container.StateRunning || c.State == container.StatePaused || c.State == container.StateRestarting
}

func (m *Manager) containerItems(ctx context.Context, from selection) (items []Item, err error) {
	err = m.eachContainer(ctx, from, func(item Item, c container.Summary) {
		item.Created = time.Unix(c.Created+1, 0) // the latest moment that a list's whole seconds can stand for
		item.size = c.SizeRw
		item.kept = isRunning(c) || c.State == container.StateRemoving
		item.uses = []string{c.ImageID}
		if c.NetworkSettings != nil {
			item.uses = slices.AppendSeq(item.uses, maps.Keys(c.NetworkSettings.Networks))
		}
		for _, mounted := range c.Mounts {
			item.uses = append(item.uses, mounted.Name)
		}
		items = append(items, item)
	})
	return items, err
}

// query is the query of a list of volumes or networks.
func (from selection) query(only ...filters.KeyValuePair) url.Values {
	if from.forPrune {
		only = append(only, filters.Arg("dangling", "true"))
	}
	if len(only) == 0 {
		return nil
	}
	return engine.FilterQuery(filters.NewArgs(only...))
}

// eachVolume asks for one namespace's named and anonymous volumes apart, as no filter finds both.
// That takes the daemon less time than to describe everyone's.
func (m *Manager) eachVolume(ctx context.Context, from selection, handle func(Item, volume.Volume)) error {
	if from.everyOwner {
		return eachRow(ctx, m, engine.Volume, from, "/volumes", from.query(), handle)
	}
	list := func(anonymous bool, only filters.KeyValuePair) error {
		return eachRow(ctx, m, engine.Volume, from, "/volumes", from.query(only), func(item Item, v volume.Volume) {
			if engine.IsFullID(v.Name) == anonymous { // a user can put the label on a named one
				handle(item, v)
			}
		})
	}
	if err := list(false, filters.Arg("name", regexp.QuoteMeta(m.Space(from.owner).prefix))); err != nil {
		return err
	}
	return list(true, filters.Arg("label", ownerLabel+"="+from.owner))
}

func (m *Manager) volumeItems(ctx context.Context, from selection) (items []Item, err error) {
	err = m.eachVolume(ctx, from, func(item Item, v volume.Volume) {
		created, unknown := time.Parse(time.RFC3339, v.CreatedAt)
		if unknown != nil { // some drivers do not say, and then it may be new
			created = time.Now()
		}
		item.Created = created.Add(time.Second)
		item.kept = v.Driver != "local" || len(v.Options) > 0 || isMirror(v.Name)
		if isMirror(v.Name) && m.lastUse(v.Name).After(item.Created) { // it is as new as its files
			item.Created = m.lastUse(v.Name)
		}
		if engine.IsFullID(v.Name) {
			m.owners.Add(v.Name, item.owner)
		}
		items = append(items, item)
	})
	return items, err
}

func (m *Manager) networkItems(ctx context.Context, from selection) (items []Item, err error) {
	err = eachRow(ctx, m, engine.Network, from, "/networks", from.query(), func(item Item, n network.Summary) {
		item.Created = n.Created
		item.builtIn = item.Name == bridge
		item.kept = n.ConfigOnly
		items = append(items, item)
	})
	return items, err
}

func (s Space) remove(ctx context.Context, kind engine.Kind, address string, query url.Values) error {
	return s.writer.Call(ctx, http.MethodDelete, "/"+string(kind)+"/"+address, query, nil, nil)
}

func (s Space) removeItem(ctx context.Context, item Item) error {
	return s.remove(ctx, item.Kind, item.address, nil)
}

// removeContainerItem takes a running container too. One that the host recreated may have anonymous
// volumes with no label, so those go with it.
func (s Space) removeContainerItem(ctx context.Context, item Item) error {
	return s.remove(ctx, item.Kind, item.address, url.Values{"force": {"1"}, "v": {"1"}})
}

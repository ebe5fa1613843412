package namespace

import (
	"context"
	"errors"
	"net/http"

	docker "github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/events"
)

// eventNames are the places that the daemon fills in itself. The other attributes are the user's labels.
var eventNames = engine.NewReplySchema(
	engine.ReplyField{Path: "Actor.ID", Kind: engine.Volume},
	engine.ReplyField{Path: "Actor.Attributes.name", Kind: engine.Container},
	engine.ReplyField{Path: "Actor.Attributes.oldName", Kind: engine.Container},
	engine.ReplyField{Path: "Actor.Attributes.image", Kind: engine.Image},
	engine.ReplyField{Path: "from", Kind: engine.Image},
)

func (s *Scope) watch(ctx context.Context, send engine.Send) (*http.Response, error) {
	m := &mapper{Scope: s, ctx: ctx}
	reply, err := s.events.Open(ctx, s.Request, func(event *events.Event) (*events.Event, error) {
		if event.Type == docker.ImageEventType {
			return s.imageEvent(ctx, event)
		}
		if own, err := s.ownsEvent(ctx, &event.Message); !own || err != nil {
			return nil, err
		}
		line, err := eventNames.Edit(nil, event.Line, m.visit)
		if err != nil {
			return nil, err
		}
		return events.Decode(line)
	}, send)
	if err != nil {
		return nil, err
	}
	// An anonymous volume's last event comes when it is too late to ask whose it was. This must
	// not delay subscribing: Compose starts its containers meanwhile, and waits for their events.
	if _, err := s.volumes(ctx, engine.FilterQuery(filters.NewArgs(filters.Arg("label", ownerLabel+"="+s.name)))); err != nil {
		return nil, errors.Join(err, reply.Body.Close())
	}
	return reply, nil
}

func (s *Scope) ownsEvent(ctx context.Context, event *docker.Message) (bool, error) {
	id, name, user := event.Actor.ID, event.Actor.Attributes["name"], event.Actor.Attributes["container"]
	switch event.Type {
	case docker.ContainerEventType:
		if ownerOf(name) != s.name {
			return false, nil
		}
		s.owners.Add(id, s.name)
		return true, nil
	case docker.VolumeEventType:
		if name = id; isFullID(id) {
			return s.owns(ctx, engine.Volume, id)
		}
	case docker.NetworkEventType:
	default:
		return false, nil
	}
	if owner := ownerOf(name); owner != "" || user == "" {
		return owner == s.name, nil
	}
	// On something of the host's, only the comings and goings of the namespace's containers show.
	return s.owns(ctx, engine.Container, user)
}

// owns tells by ID alone. Readers take turns, so that one look-up serves all who got the event.
func (s *Scope) owns(ctx context.Context, kind engine.Kind, id string) (bool, error) {
	if owner, known := s.owners.Get(id); known {
		return owner == s.name, nil
	}
	lock, err := s.locks.Acquire(ctx, id, keylock.Exclusive)
	if err != nil {
		return false, err
	}
	defer lock.Release()
	owner, known := s.owners.Get(id)
	if !known {
		if owner, err = s.findOwner(ctx, kind, id); err != nil {
			return false, err
		}
		s.owners.Add(id, owner)
	}
	return owner == s.name, nil
}

func (m *Manager) findOwner(ctx context.Context, kind engine.Kind, id string) (string, error) {
	if kind == engine.Volume {
		found, err := m.peek(ctx, kind, id)
		return ownerOfVolume(found.Name, found.Labels), err
	}
	// An inspect would wait for a container that is slow to start, and the readers' events with it.
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("id", id)))
	query.Set("all", "1")
	var rows []stub
	if err := m.lookups.Get(ctx, "/containers/json", query, &rows); err != nil || len(rows) == 0 {
		return "", err
	}
	return ownerOf(storedName(rows[0].Names)), nil
}

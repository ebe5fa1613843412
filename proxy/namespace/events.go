package namespace

import (
	"context"
	"net/http"

	docker "github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
	"dockgate/proxy/events"
	"dockgate/proxy/images"
)

// eventNames are the places that the daemon fills in itself. The other attributes are the user's labels.
var eventNames = engine.NewReplySchema(
	engine.ReplyField{Path: "Actor.ID", Kind: engine.Volume},
	engine.ReplyField{Path: "Actor.Attributes.name", Kind: engine.Container},
	engine.ReplyField{Path: "Actor.Attributes.oldName", Kind: engine.Container},
	engine.ReplyField{Path: "Actor.Attributes.image", Kind: engine.Image},
	engine.ReplyField{Path: "Actor.Attributes" + engine.ProjectField, Kind: engine.Container},
	engine.ReplyField{Path: "from", Kind: engine.Image},
)

func (s *Scope) watchEvents(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		return s.events.Open(ctx, plan.Request, s.newMapper(ctx).event, send)
	}
	// An anonymous volume's last event comes when it is too late to ask whose it was, so listing
	// them notes their owner. That must not delay subscribing: Compose starts its containers
	// meanwhile, and waits for their events.
	plan.After = append(plan.After, func(ctx context.Context, _ *http.Response) error {
		anonymous := engine.FilterQuery(filters.NewArgs(filters.Arg("label", ownerLabel+"="+s.name)))
		return eachRow(ctx, s.Manager, engine.Volume, selection{owner: s.name}, "/volumes", anonymous, func(item Item, _ struct{}) {
			s.owners.Add(item.stored, s.name)
		})
	})
	return plan, nil
}

// event is the namespace's [events.View].
func (m *mapper) event(event *events.Event) (*events.Event, error) {
	if event.Type == docker.ImageEventType {
		return images.Namespace(m.name).Event(event)
	}
	if own, err := m.ownsEvent(m.ctx, &event.Message); !own || err != nil {
		return nil, err
	}
	line, err := eventNames.Edit(nil, event.Line, m.visit)
	if err != nil {
		return nil, err
	}
	return events.Decode(line)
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
		name = id
		if isMirror(id) {
			return false, nil
		}
		if engine.IsFullID(id) {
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

// owns tells by ID alone. Readers wait for each other, so that one look-up serves all who got the event.
func (s *Scope) owns(ctx context.Context, kind engine.Kind, id string) (bool, error) {
	if owner, known := s.owners.Get(id); known {
		return owner == s.name, nil
	}
	lock, err := s.locks.Acquire(ctx, "owner of "+id, keylock.Exclusive)
	if err != nil {
		return false, err
	}
	defer lock.Release()
	owner, known := s.owners.Get(id)
	if !known {
		owner, err = s.findOwner(ctx, kind, id)
		if err != nil {
			return false, err
		}
		s.owners.Add(id, owner)
	}
	return owner == s.name, nil
}

func (m *Manager) findOwner(ctx context.Context, kind engine.Kind, id string) (string, error) {
	if kind == engine.Volume {
		found, err := m.peek(ctx, kind, id)
		return found.owner(kind), err
	}
	// An inspect would wait for a container that is slow to start, and the readers' events with it.
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("id", id)))
	query.Set("all", "1")
	var rows []stub
	if err := m.lookups.Get(ctx, "/containers/json", query, &rows); err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[0].owner(kind), nil
}

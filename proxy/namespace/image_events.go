package namespace

import (
	"context"
	"strings"

	docker "github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/proxy/events"
	"dockgate/proxy/images"
)

// imageEvent is the [events.View] for image events. Of the daemon's, only "tag" says whose image it
// is. The gateway makes the others.
func (s *Scope) imageEvent(_ context.Context, event *events.Event) (*events.Event, error) {
	if event.Audience == s.name {
		return event, nil
	}
	named, own := images.Namespace(s.name).Plain(event.Actor.Attributes["name"])
	if event.Audience != "" || event.Action != docker.ActionTag || !own || strings.Contains(named.String(), "@") {
		return nil, nil
	}
	line, err := eventNames.Edit(nil, event.Line, func(_ *engine.ReplyField, value []byte) ([]byte, error) { return s.mentionImage(value), nil })
	if err != nil {
		return nil, err
	}
	return events.Decode(line)
}

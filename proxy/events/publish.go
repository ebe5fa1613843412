package events

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	docker "github.com/docker/docker/api/types/events"
	timetypes "github.com/docker/docker/api/types/time"

	"dockgate/engine"
)

// remembered is how many of its own events the hub can replay, as the daemon does of its.
const remembered = 256

// Publish adds an event of the gateway's own. Only readers with a [View] get it, and that decides
// by its Audience.
func (h *Hub) Publish(audience string, kind docker.Type, action docker.Action, actor docker.Actor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	event := &Event{Audience: audience, Message: docker.Message{
		Type: kind, Action: action, Actor: actor, Scope: "local", Time: now.Unix(), TimeNano: now.UnixNano(),
	}}
	event.Status, event.ID = string(action), actor.ID //nolint:staticcheck // Clients before API 1.52 read them.
	line, _ := json.Marshal(event.Message)            // strings and numbers always encode
	event.Line = append(line, '\n')
	h.published = append(h.published[max(len(h.published)-remembered+1, 0):], event)
	for _, f := range h.feeds {
		for r := range f.readers {
			r.push(event, nil)
		}
	}
	for r := range h.replaying {
		r.push(event, nil)
	}
}

// replay is the daemon's stream for a span of time, with the hub's own events in their places.
type replay struct {
	*reader
	source *http.Response

	order sync.Mutex // over early
	early []*Event   // published before the stream began, and not yet passed on
}

// catchUp is how long the daemon takes at most to replay its past, as it does not mark the end.
const catchUp = 100 * time.Millisecond

func (h *Hub) replay(ctx context.Context, r *engine.Request, reply *http.Response, show func(*Event) ([]byte, error)) *http.Response {
	since := nanoseconds(r.Query.Get("since"), 0)
	until := nanoseconds(r.Query.Get("until"), math.MaxInt64)
	outside := func(event *Event) bool { return event.TimeNano < since || event.TimeNano > until }
	p := &replay{source: reply, reader: h.newReader(ctx, func(event *Event) ([]byte, error) {
		if event.Audience != "" && outside(event) {
			return nil, nil
		}
		return show(event)
	})}
	h.mu.Lock()
	p.early = slices.Clone(h.published)
	if h.replaying == nil {
		h.replaying = map[*reader]struct{}{}
	}
	h.replaying[p.reader] = struct{}{}
	h.mu.Unlock()
	go func() {
		quiet := time.AfterFunc(catchUp, func() { p.passEarly(math.MaxInt64) })
		err := scan(ctx, reply.Body, func(event *Event) {
			p.passEarly(event.TimeNano)
			p.push(event, nil)
		})
		quiet.Stop()
		p.passEarly(math.MaxInt64)
		p.push(nil, err)
	}()
	delete(reply.Header, "Content-Length")
	return &http.Response{StatusCode: reply.StatusCode, Header: reply.Header, ContentLength: -1, Body: p}
}

func (p *replay) passEarly(before int64) {
	p.order.Lock()
	defer p.order.Unlock()
	for ; len(p.early) > 0 && p.early[0].TimeNano < before; p.early = p.early[1:] {
		p.push(p.early[0], nil)
	}
}

func (p *replay) Close() error {
	p.hub.mu.Lock()
	delete(p.hub.replaying, p.reader)
	p.hub.mu.Unlock()
	return p.source.Body.Close()
}

// nanoseconds reads a time that the daemon has accepted.
func nanoseconds(text string, otherwise int64) int64 {
	seconds, rest, err := timetypes.ParseTimestamps(text, 0)
	if text == "" || err != nil {
		return otherwise
	}
	return time.Unix(seconds, rest).UnixNano()
}

// Package events serves many callers of GET /events from one stream of the daemon's.
package events

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"sync"

	docker "github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// backlog is how many events a reader may fall behind. Then its stream ends, so that it neither
// delays others nor misses events without knowing.
const backlog = 4096

// usualVersion matches the few API versions that are spelled as clients spell them. Others can be made up without end.
var usualVersion = regexp.MustCompile(`^(1\.[1-9][0-9])?$`)

var errTooSlow = errors.New("the client fell too far behind the event stream")

// Event is one event, as sent and decoded. Readers share it, so none may change it.
type Event struct {
	Line []byte
	// Audience is set on an event from [Hub.Publish].
	Audience string `json:"-"`
	docker.Message
}

// Decode reads one line of the daemon's stream.
func Decode(line []byte) (*Event, error) {
	event := &Event{Line: line}
	return event, json.Unmarshal(line, &event.Message)
}

// View returns an event as one caller may see it, or nil.
type View func(*Event) (*Event, error)

// Hub holds one stream from the daemon for each API version in use, as events differ between
// versions, and only while someone reads it.
type Hub struct {
	Daemon http.RoundTripper

	mu        sync.Mutex
	feeds     map[string]*feed
	replaying map[*reader]struct{}
	published []*Event
}

type feed struct {
	version string
	stop    context.CancelFunc
	readers map[*reader]struct{} // guarded by Hub.mu

	opened  chan struct{} // closed once header or refusal is set
	header  http.Header
	refusal error
}

// Open answers r with the events that pass view, if there is one, and then r's filters.
// A request for a span of time needs the daemon's replay, so it gets a stream of its own from send.
func (h *Hub) Open(ctx context.Context, r *engine.Request, view View, send engine.Send) (*http.Response, error) {
	replays := r.Query.Get("since") != "" || r.Query.Get("until") != ""
	if replays && view == nil {
		return send(ctx)
	}
	args, err := r.Filters()
	if err != nil {
		return nil, err
	}
	show := func(event *Event) (_ []byte, err error) {
		if view != nil {
			event, err = view(event)
			if event == nil || err != nil {
				return nil, err
			}
		} else if event.Audience != "" {
			return nil, nil
		}
		if !passes(args, &event.Message) {
			return nil, nil
		}
		return event.Line, nil
	}
	if !replays {
		return h.join(ctx, r.Version, show)
	}
	r.SetQuery("filters") // they are about the names that view gives
	r.Header.Del("Accept")
	reply, err := send(ctx)
	if err == nil && reply.StatusCode == http.StatusOK {
		return h.replay(ctx, r, reply, show), nil
	}
	return reply, err
}

func (h *Hub) join(ctx context.Context, version string, show func(*Event) ([]byte, error)) (*http.Response, error) {
	r := h.newReader(ctx, show)
	r.shares = usualVersion.MatchString(version)
	h.mu.Lock()
	r.feed = h.feeds[version]
	if r.feed == nil {
		running, stop := context.WithCancel(context.Background())
		r.feed = &feed{version: version, stop: stop, readers: map[*reader]struct{}{}, opened: make(chan struct{})}
		if h.feeds == nil {
			h.feeds = map[string]*feed{}
		}
		h.feeds[version] = r.feed
		go h.run(running, r.feed)
	}
	r.feed.readers[r] = struct{}{}
	h.mu.Unlock()

	select {
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), r.Close())
	case <-r.feed.opened:
	}
	if r.feed.refusal != nil {
		return nil, errors.Join(r.feed.refusal, r.Close())
	}
	return &http.Response{StatusCode: http.StatusOK, Header: r.feed.header.Clone(), ContentLength: -1, Body: r}, nil
}

func (h *Hub) run(ctx context.Context, f *feed) {
	reply, err := (&daemon.Client{Transport: h.Daemon}).Do(ctx, http.MethodGet, engine.Versioned(f.version, "/events"), nil, nil)
	f.refusal = err
	if err == nil {
		f.header = reply.Header
		close(f.opened)
		err = h.deliver(f, reply.Body)
		_ = reply.Body.Close() // err has the reason
	} else {
		defer close(f.opened) // after the feed is gone, so that the next caller tries anew
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.retire(f)
	for r := range f.readers {
		r.push(nil, err)
	}
}

func (h *Hub) deliver(f *feed, stream io.Reader) error {
	return scan(context.Background(), stream, func(event *Event) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for r := range f.readers {
			r.push(event, nil)
		}
	})
}

// scan returns the error that ended the stream, which may be io.EOF.
func scan(ctx context.Context, stream io.Reader, each func(*Event)) error {
	lines := engine.ScanLines(ctx, stream)
	for lines.Scan() {
		event, err := Decode(slices.Clone(lines.Bytes()))
		if err != nil {
			return err
		}
		each(event)
	}
	if lines.Err() != nil {
		return lines.Err()
	}
	return io.EOF
}

func (h *Hub) retire(f *feed) {
	f.stop()
	if h.feeds[f.version] == f {
		delete(h.feeds, f.version)
	}
}

package events

import (
	"context"
	"sync"

	"dockgate/internal/budget"
)

// reader is the body of one caller's reply.
type reader struct {
	ctx  context.Context
	hub  *Hub
	feed *feed
	show func(*Event) ([]byte, error)
	wake chan struct{}
	rest []byte // of the line being read

	// shares is set if the reader has a feed in common with all others of its API version.
	shares bool

	mu     sync.Mutex
	queue  []*Event
	queued int64 // the memory that the queue keeps in use
	memory budget.Reservation
	end    error
}

// sharedBytes is the part of a queue that a reader who shares a feed does not pay for. The queues
// of one feed hold the same events, so this is spent only once for all of them.
const sharedBytes = 1 << 20

// memory is about what the event takes, as sent and decoded.
func (e *Event) memory() int64 { return 3 * int64(len(e.Line)) }

func (h *Hub) newReader(ctx context.Context, show func(*Event) ([]byte, error)) *reader {
	memory := budget.FromContext(ctx).Reservation(budget.Memory, "unread events")
	return &reader{ctx: ctx, hub: h, show: show, wake: make(chan struct{}, 1), memory: memory}
}

// pay reports whether the reader's user has memory for the queue.
func (r *reader) pay() bool {
	if r.shares {
		return r.memory.TryResize(max(r.queued-sharedBytes, 0)) == nil
	}
	return r.memory.TryResize(r.queued) == nil
}

// push never waits for the reader.
func (r *reader) push(event *Event, end error) {
	r.mu.Lock()
	switch {
	case r.end != nil:
	case end != nil:
		r.end = end
	default:
		r.queue = append(r.queue, event)
		r.queued += event.memory()
		if len(r.queue) > backlog || !r.pay() {
			r.queue = nil
			r.end = errTooSlow
			r.memory.Release()
		}
	}
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *reader) pop() (*Event, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		r.queue = nil
		return nil, r.end
	}
	event := r.queue[0]
	r.queue[0] = nil
	r.queue = r.queue[1:]
	r.queued -= event.memory()
	r.pay()
	return event, nil
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		event, err := r.pop()
		switch {
		case event != nil:
			r.rest, err = r.show(event)
		case err == nil:
			select {
			case <-r.wake:
			case <-r.ctx.Done():
				err = r.ctx.Err()
			}
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (r *reader) Close() error {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	delete(r.feed.readers, r)
	if len(r.feed.readers) == 0 {
		r.hub.retire(r.feed)
	}
	return nil
}

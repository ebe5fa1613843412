package events

import (
	"context"
	"sync"
)

// reader is the body of one caller's reply.
type reader struct {
	ctx  context.Context
	hub  *Hub
	feed *feed
	show func(*Event) ([]byte, error)
	wake chan struct{}
	rest []byte // of the line being read

	mu    sync.Mutex
	queue []*Event
	end   error
}

// push never waits for the reader.
func (r *reader) push(event *Event, end error) {
	r.mu.Lock()
	switch {
	case r.end != nil:
	case end != nil:
		r.end = end
	case len(r.queue) == backlog:
		r.end = errTooSlow
	default:
		r.queue = append(r.queue, event)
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
	r.queue = r.queue[1:]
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
	if delete(r.feed.readers, r); len(r.feed.readers) == 0 {
		r.hub.retire(r.feed)
	}
	return nil
}

package images

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
)

// Nothing stops the host from pruning images, or from setting a tag during a namespace's pull of it.
// The daemon's events tell.

// WatchHost follows those events in the background until ctx ends. It begins with the ones that the
// daemon remembers, for the prunes that came while no gateway ran.
func (s *Store) WatchHost(ctx context.Context) {
	go func() {
		since := time.Unix(1, 0)
		for wait := time.Second; ; wait = min(2*wait, 30*time.Second) {
			began := time.Now()
			since = s.followHost(ctx, since)
			if time.Since(began) > wait {
				wait = time.Second
			}
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return
			}
		}
	}()
}

// followHost returns when the daemon's stream ends or a repair fails, with the moment to go on from.
func (s *Store) followHost(ctx context.Context, since time.Time) time.Time {
	for event := range s.imageEvents(ctx, since, time.Time{}) {
		if event.Action != events.ActionPrune {
			for _, before := range s.holds.underWay(repositoryOf(nameSetBy(event))) {
				s.holds.edit(func() { before.hear(event) })
			}
			continue
		}
		if err := s.renameUsedImages(ctx); err != nil {
			slog.Warn("cannot yet give back the names that a prune took from images in use", "error", err)
			return since
		}
		since = time.Unix(0, event.TimeNano+1)
	}
	return since
}

// imageEvents yields the daemon's tag, pull and prune events. A zero until means no end. A failure ends them.
func (s *Store) imageEvents(ctx context.Context, since, until time.Time) iter.Seq[events.Message] {
	query := engine.FilterQuery(filters.NewArgs(
		filters.Arg("type", "image"), filters.Arg("event", "tag"), filters.Arg("event", "pull"), filters.Arg("event", "prune")))
	query.Set("since", timestamp(since))
	if !until.IsZero() {
		query.Set("until", timestamp(until))
	}
	return func(yield func(events.Message) bool) {
		reply, err := s.Daemon.Do(ctx, http.MethodGet, "/events", query, nil)
		if err != nil {
			return
		}
		defer reply.Body.Close()
		for stream := json.NewDecoder(reply.Body); ; {
			var event events.Message
			if stream.Decode(&event) != nil || event.Type == events.ImageEventType && !yield(event) {
				return
			}
		}
	}
}

func timestamp(t time.Time) string { return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()) }

// nameSetBy returns the name that a tag or pull event has set, or "".
func nameSetBy(event events.Message) string {
	switch event.Action {
	case events.ActionTag:
		return event.Actor.Attributes["name"]
	case events.ActionPull:
		return event.Actor.ID
	default:
		return ""
	}
}

// hear keeps an event if it has set a name that the pull covers. It runs within [holds.edit].
func (n *hostNames) hear(event events.Message) {
	if !n.covers(nameSetBy(event)) || event.TimeNano < n.Began.UnixNano() {
		return
	}
	i, known := slices.BinarySearchFunc(n.heard, event, func(a, b events.Message) int { return cmp.Compare(a.TimeNano, b.TimeNano) })
	if !known {
		n.heard = slices.Insert(n.heard, i, event)
	}
}

// noteHostsTag brings before.Tags up to date with what the host has done to a tag during a pull. If
// the host has pulled it too, its image is the one with the ID pulled.
//
// The daemon remembers only its last 256 events of all kinds, and the stream of [Store.WatchHost]
// may lag. Each has what the other lacks.
func (s *Store) noteHostsTag(ctx context.Context, before *hostNames, tag, pulled string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // a daemon whose clock is behind waits for "until"
	defer cancel()
	for event := range s.imageEvents(ctx, before.Began, time.Now()) {
		s.holds.edit(func() { before.hear(event) })
	}
	s.holds.edit(func() {
		pulls := 0
		for _, event := range before.heard {
			switch {
			case nameSetBy(event) != tag:
			case event.Action == events.ActionTag:
				before.Tags[tag] = event.Actor.ID
			default:
				pulls++
			}
		}
		if pulls > before.Pulls {
			before.Tags[tag] = pulled
		}
	})
}

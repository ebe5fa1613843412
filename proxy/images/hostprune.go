package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
)

// "docker image prune --all" on the host leaves one tag on an image that a container uses, and the
// classic store takes whichever sorts last. With stored tags on the image, that is seldom the one
// that its user knows. So after each prune the gateway gives back the names that containers were made with.

// WatchPrunes does so in the background until ctx ends. It begins with the prunes that the daemon
// remembers, for those that came while no gateway ran.
func (s *Store) WatchPrunes(ctx context.Context) {
	go func() {
		since := time.Unix(1, 0)
		for wait := time.Second; ; wait = min(2*wait, 30*time.Second) {
			began := time.Now()
			since = s.followPrunes(ctx, since)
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

// followPrunes returns when the daemon's stream ends or a repair fails, with the moment to go on from.
func (s *Store) followPrunes(ctx context.Context, since time.Time) time.Time {
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("type", "image"), filters.Arg("event", "prune")))
	query.Set("since", timestamp(since))
	reply, err := s.Daemon.Do(ctx, http.MethodGet, "/events", query, nil)
	if err != nil {
		return since
	}
	defer reply.Body.Close()
	for stream := json.NewDecoder(reply.Body); ; {
		var event events.Message
		if stream.Decode(&event) != nil {
			return since
		}
		if event.Type != events.ImageEventType || event.Action != events.ActionPrune {
			continue
		}
		if err := s.renameUsedImages(ctx); err != nil {
			slog.Warn("cannot yet give back the names that a prune took from images in use", "error", err)
			return since
		}
		since = time.Unix(0, event.TimeNano+1)
	}
}

// tagOn is a stored tag on the image with an ID.
type tagOn struct{ tag, id string }

// noteMove records that a stored tag has moved between the images with those IDs. from may be "".
func (s *Store) noteMove(tag, from, to string) {
	s.left.Add(tagOn{tag, from}, true)
	s.left.Remove(tagOn{tag, to})
}

func timestamp(t time.Time) string { return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()) }

// awaitPrune lets a request that comes just after a prune see the names that are being given back.
// It waits briefly, and then the request goes on with the names as they are.
func (s *Store) awaitPrune(ctx context.Context) {
	done := s.renaming.Load()
	if done == nil {
		return
	}
	select {
	case <-*done:
	case <-time.After(2 * time.Second):
	case <-ctx.Done():
	}
}

func (s *Store) renameUsedImages(ctx context.Context) error {
	done := make(chan struct{})
	s.renaming.Store(&done)
	defer close(done)
	defer s.renaming.Store(nil)

	var nameless []string
	err := eachRow(ctx, s, "/containers/json", url.Values{"all": {"1"}}, func(row struct{ ID, Image, ImageID string }) {
		if row.Image == row.ImageID { // the list shows the ID in place of a name that no longer leads to the image
			nameless = append(nameless, row.ID)
		}
	})
	for _, id := range nameless {
		if failure := s.renameImageOf(ctx, id); !engine.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (s *Store) renameImageOf(ctx context.Context, containerID string) error {
	var container struct {
		Image  string
		Config struct{ Image string }
	}
	if err := s.Lookups.Get(ctx, "/containers/"+containerID+"/json", nil, &container); err != nil {
		return err
	}
	typed := container.Config.Image
	name := engine.ImageName(typed, false)
	if mayBeID(typed) || isDigest(name) || s.left.Contains(tagOn{name, container.Image}) {
		return nil
	}
	holder, err := s.inspect(ctx, name)
	if err != nil || holder.ID != "" {
		return err
	}
	image, err := s.inspect(ctx, container.Image)
	if err != nil {
		return err
	}
	// A name of the host's comes back only if a stored tag was left in its place.
	isPlain := func(tag string) bool { return !strings.HasPrefix(tag, Registry+"/") }
	if Owner(name) == "" && (len(image.tags()) == 0 || slices.ContainsFunc(image.tags(), isPlain)) {
		return nil
	}
	return s.tag(ctx, container.Image, name)
}

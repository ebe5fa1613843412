package images

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"dockgate/engine"
)

// "docker image prune --all" on the host leaves one tag on an image that a container uses, and the
// classic store takes whichever sorts last. With stored tags on the image, that is seldom the one
// that its user knows. So after each prune the gateway gives back the names that containers were made with.

// tagOn is a stored tag on the image with an ID.
type tagOn struct{ tag, id string }

// noteMove records that a stored tag has moved between the images with those IDs. from may be "".
func (s *Store) noteMove(tag, from, to string) {
	s.left.Add(tagOn{tag, from}, true)
	s.left.Remove(tagOn{tag, to})
}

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

package images

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/progress"
)

// Marker tags are the gateway's own. They are stored as if these were namespaces, whose names have no dot.
const (
	// hostOwned marks an image that the host held without a name before a namespace got it.
	hostOwned Namespace = "host.own"
	// During a push, pushed marks the image that has the temporary push tag, and displaced the
	// host's image that had that tag, so that "docker image prune" leaves it.
	pushed    Namespace = "push.new"
	displaced Namespace = "push.old"
	// replaced marks the host's image during a pull that may take its tag.
	replaced Namespace = "pull.old"
	// scratch names an empty image that exists for a moment, for [Store.untagOnly].
	scratch Namespace = "gate.void"
)

// markReplaced keeps the host's image with that ID, if there is one, from a prune and from the
// containerd store's garbage collection until unmark is called. Each pull has a marker of its own.
func (s *Store) markReplaced(ctx context.Context, id string) (unmark func(), err error) {
	if id == "" {
		return func() {}, nil
	}
	marker := replaced.Hidden(rand.Text())
	entry, err := s.markers.Begin(marker)
	if err != nil {
		return nil, err
	}
	if err := s.tag(ctx, id, marker); err != nil && !engine.IsNotFound(err) {
		entry.Abandon()
		return nil, err
	}
	return func() {
		defer entry.Abandon()
		if s.removeMarker(ctx, marker) == nil {
			entry.Done()
		}
	}, nil
}

// removeMarker leaves the image even if the marker was its last name.
func (s *Store) removeMarker(ctx context.Context, marker string) error {
	holder, err := s.inspect(ctx, marker)
	switch {
	case err != nil || holder.ID == "":
		return err
	case len(holder.RepoTags) > 1:
		return s.untag(ctx, marker)
	}
	return s.untagOnly(ctx, marker)
}

// untagOnly removes a tag and nothing else. The API has no call for that, so it moves the tag to a
// scratch image and removes that.
func (s *Store) untagOnly(ctx context.Context, tag string) error {
	ctx = context.WithoutCancel(ctx)
	name := scratch.Hidden(rand.Text())
	entry, err := s.scratches.Begin(name)
	if err != nil {
		return err
	}
	defer entry.Abandon()
	err = s.createScratch(ctx, name)
	if err == nil {
		err = s.tag(ctx, name, tag)
	}
	if failure := s.removeScratch(ctx, name); failure != nil {
		return errors.Join(err, failure)
	}
	entry.Done()
	return err
}

func (s *Store) createScratch(ctx context.Context, name string) error {
	query := url.Values{"fromSrc": {"-"}, "repo": {name}, "message": {name}} // the message keeps it from being equal to another
	emptyArchive := make([]byte, 2*blockSize)
	request := daemon.Request{Method: http.MethodPost, Path: "/images/create", Query: query, Archive: emptyArchive}
	reply, err := accepted(s.Daemon.Send(ctx, request)) //nolint:bodyclose // Follow closes it.
	if err != nil {
		return err
	}
	return progress.Follow(reply, func(*progress.Message) error { return nil })
}

// removeScratch removes the scratch image with that name, and any tag that was moved to it.
func (s *Store) removeScratch(ctx context.Context, name string) error {
	image, err := s.inspect(ctx, name)
	if err != nil || image.ID == "" {
		return err
	}
	for _, tag := range image.RepoTags {
		if tag == name {
			continue
		}
		if err := s.untag(ctx, tag); err != nil {
			return err
		}
	}
	return s.untag(ctx, name)
}

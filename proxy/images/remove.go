package images

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
)

// User is a container of the namespace's that uses an image.
type User struct {
	ID      string
	Running bool
}

// RemoveAll takes all of the namespace's names off the image with that full ID, whatever uses it.
func (v View) RemoveAll(ctx context.Context, id string) error {
	match, err := v.Find(ctx, id)
	if engine.IsNotFound(err) {
		return nil
	}
	if err == nil {
		_, err = v.remove(ctx, match, nil, true)
	}
	return err
}

// remove is "docker rmi", as a daemon would do it that held only the namespace's names and
// containers. The image itself goes only when nobody else has a name for it or uses it.
func (v View) remove(ctx context.Context, m Match, users []User, force bool) ([]image.DeleteResponse, error) {
	names, last, gone := m.going()
	running := slices.IndexFunc(users, func(u User) bool { return u.Running })
	switch {
	case m.Name != "" && gone && len(users) > 0 && !force:
		return nil, conflict("remove repository reference %q (must force) - container %s is using its referenced image %s",
			strings.TrimSuffix(m.Name, ":latest"), short(users[0].ID), short(m.ID))
	case m.Name != "":
	case gone && running >= 0:
		return nil, conflict("delete %s (cannot be forced) - image is being used by running container %s",
			short(m.ID), short(users[running].ID))
	case !force && !singleReference(names):
		return nil, conflict("delete %s (must be forced) - image is referenced in multiple repositories", short(m.ID))
	case gone && !force && len(users) > 0:
		return nil, conflict("delete %s (must be forced) - image is being used by stopped container %s", short(m.ID), short(users[0].ID))
	}
	for _, name := range names {
		v.left.Add(tagOn{m.own[name], m.ID}, true)
	}
	if gone && running >= 0 {
		if err := v.Adopt(ctx, m.ID); err != nil {
			return nil, err
		}
		last = false
		gone = false
	}
	return v.drop(context.WithoutCancel(ctx), m.Image, names, last, gone)
}

// going lists the plain names that a removal takes. last says that they are all of the namespace's,
// and gone that the caller then sees the image no more.
func (m Match) going() (names []string, last, gone bool) {
	names = slices.Sorted(maps.Keys(m.own))
	if m.Name != "" {
		names = m.goingWith(names)
	}
	last = len(names) == len(m.own)
	return names, last, last && len(m.Borrowed)+len(m.lent) == 0
}

// goingWith lists the names that go with m's: the last tag of a repository takes its digests along.
func (m Match) goingWith(all []string) []string {
	beside := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
		return name == m.Name || repositoryOf(name) != repositoryOf(m.Name)
	})
	switch {
	case m.own[m.Name] == "": // a digest that the containerd store derives from the tags
		return beside
	case isDigest(m.Name) || slices.ContainsFunc(beside, isTag):
		return []string{m.Name}
	}
	return append([]string{m.Name}, beside...)
}

// singleReference reports whether names are at most one tag, and digests of the same repository.
func singleReference(names []string) bool {
	tags := slices.DeleteFunc(slices.Clone(names), isDigest)
	return len(tags) <= 1 && !slices.ContainsFunc(names, func(name string) bool { return repositoryOf(name) != repositoryOf(names[0]) })
}

func conflict(format string, args ...any) error {
	return engine.Errorf(http.StatusConflict, "conflict: unable to "+format, args...)
}

func short(id string) string {
	id = strings.TrimPrefix(id, "sha256:")
	return id[:min(len(id), 12)]
}

// drop removes names, and the hidden tags if they were the last. It reports the same whether or
// not the daemon keeps the image for others.
func (v View) drop(ctx context.Context, i *Image, names []string, last, gone bool) ([]image.DeleteResponse, error) {
	work := removal{Image: i.ID}
	for _, name := range names {
		work.Names = append(work.Names, i.own[name])
	}
	if last {
		work.Names = append(work.Names, i.hidden...)
	}
	if err := v.removeNames(ctx, work); err != nil {
		return nil, err
	}
	report := []image.DeleteResponse{}
	for _, name := range names {
		report = append(report, image.DeleteResponse{Untagged: name})
		v.PublishEvent(events.ActionUnTag, i.ID, i.ID, i.Labels)
	}
	if gone {
		report = append(report, image.DeleteResponse{Deleted: i.ID})
		v.PublishEvent(events.ActionDelete, i.ID, i.ID, nil)
	}
	return report, nil
}

// removal is the journal's entry for taking stored names off an image. It ends by taking off the
// marker of the host's, if no namespace has the image any more.
type removal struct {
	Image string
	Names []string
}

func (s *Store) removeNames(ctx context.Context, work removal) error {
	entry, err := s.removals.Begin(work)
	if err != nil {
		return err
	}
	defer entry.Abandon()
	err = s.finishRemoval(ctx, work)
	if err == nil || engine.AsError(err).Status == http.StatusConflict { // the user is told to try again
		entry.Done()
	}
	return err
}

func (s *Store) finishRemoval(ctx context.Context, work removal) error {
	found, err := s.inspect(ctx, work.Image)
	if err != nil {
		return err
	}
	for _, name := range work.Names {
		if !slices.Contains(found.RepoTags, name) {
			continue
		}
		if err := s.dropTag(ctx, work.Image, name); err != nil {
			return err
		}
	}
	if !slices.Contains(found.RepoTags, hostOwned.Hidden(work.Image)) {
		return nil
	}
	return s.giveBack(ctx, work.Image)
}

// dropTag removes one name. If that is the last name of an image that some container uses,
// the image is left to the host.
func (s *Store) dropTag(ctx context.Context, id, stored string) error {
	untag := func() error {
		unlock, err := s.lockNames(ctx, id)
		if err != nil {
			return err
		}
		defer unlock()
		return s.untag(ctx, stored)
	}
	err := untag()
	if err == nil || !engine.AsError(err).Relayed || engine.AsError(err).Status != http.StatusConflict {
		return err
	}
	err = s.tag(ctx, id, hostOwned.Hidden(id))
	if err == nil {
		err = untag()
	}
	if err != nil { // the daemon's words may name another's container
		return &engine.Error{Status: http.StatusConflict, Message: "conflict: unable to delete " + short(id) + "; try again", Cause: err}
	}
	return s.giveBack(ctx, id)
}

// giveBack takes the marker off an image of the host's once no namespace holds it.
func (s *Store) giveBack(ctx context.Context, id string) error {
	found, err := s.inspect(ctx, id)
	held := slices.ContainsFunc(found.RepoTags, func(tag string) bool { return Owner(tag) != "" })
	if err != nil || held || !slices.Contains(found.RepoTags, hostOwned.Hidden(id)) {
		return err
	}
	return s.removeMarker(ctx, hostOwned.Hidden(id))
}

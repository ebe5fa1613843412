package images

import (
	"context"
	"errors"
	"slices"

	"github.com/docker/docker/api/types/filters"

	"dockgate/engine"
)

// Keep is called before a stored tag may move, and returns the ID of the image that has it. Unless
// that is among next, it gets a hidden tag, and so stays in the namespace as a dangling image. While
// it has other names, that changes nothing.
func (v View) Keep(ctx context.Context, stored string, next ...string) (id string, err error) {
	holder, err := v.inspect(ctx, engine.ImageName(stored, false))
	if err != nil || holder.ID == "" || slices.Contains(next, holder.ID) || slices.Contains(holder.RepoTags, v.Hidden(holder.ID)) {
		return holder.ID, err
	}
	if err := v.Adopt(ctx, holder.ID); !engine.IsNotFound(err) {
		return holder.ID, err
	}
	return "", nil
}

// Adopt makes the image with that full ID the namespace's, without a name. It checks nothing:
// the caller has just made the image. One with a tag needs it too, as work that is under way may
// take that tag, long after it called [View.Keep].
func (v View) Adopt(ctx context.Context, id string) error { return v.tag(ctx, id, v.Hidden(id)) }

// Untagged is the images that the host holds without a name. Equal content has one ID, so a pull,
// load or build can yield one of them, which the namespace's rmi must then leave in place.
type Untagged struct {
	store *Store
	ids   []string
}

// Untagged is called before such work begins.
func (s *Store) Untagged(ctx context.Context) (Untagged, error) {
	rows, err := s.list(ctx, engine.FilterQuery(filters.NewArgs(filters.Arg("dangling", "true"))))
	u := Untagged{store: s}
	for _, row := range rows {
		u.ids = append(u.ids, row.ID)
	}
	return u, err
}

// Spare marks the image with that ID as the host's, if it is one of u. gained are the stored
// tags that the work has already given it.
func (u Untagged) Spare(ctx context.Context, id string, gained ...string) error {
	if !slices.Contains(u.ids, id) {
		return nil
	}
	// The containerd store also lists as dangling some images that have tags.
	found, err := u.store.inspect(ctx, id)
	older := func(tag string) bool { return !slices.Contains(gained, tag) }
	if err != nil || found.ID == "" || slices.ContainsFunc(found.tags(), older) {
		return err
	}
	return u.store.tag(ctx, id, hostOwned.Hidden(id))
}

// unmark takes the marker off each of u that no namespace got after all.
func (u Untagged) unmark(ctx context.Context) error {
	if len(u.ids) == 0 {
		return nil
	}
	marked, err := u.store.listRepository(ctx, repositoryOf(hostOwned.Hidden("")))
	for _, image := range marked {
		if slices.Contains(u.ids, image.ID) {
			err = errors.Join(err, u.store.giveBack(ctx, image.ID))
		}
	}
	return err
}

// name gives the image a stored name, and returns the ID of the image that had it.
func (v View) name(ctx context.Context, id, stored string) (previous string, err error) {
	if previous, err = v.Keep(ctx, stored, id); err != nil || previous == id {
		return previous, err
	}
	return previous, v.tag(ctx, id, stored)
}

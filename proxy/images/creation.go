package images

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
)

// Creation is the steps around work that gives a namespace new images: a build, commit, import, load
// or pull. The work calls [Creation.Reserve] before the daemon may move a tag, and [Creation.Adopt]
// for each image that results. It is not safe for concurrent use.
type Creation struct {
	view View
	// request ends when the work is over.
	request context.Context
	// untagged is the images that the host held without a tag when the work began. Equal content has
	// one ID, so the work can yield one of them, which the namespace's rmi must then leave in place.
	untagged []string
	// previous maps each reserved tag to the ID of the image that had it, or to "".
	previous map[string]string
}

// BeginCreation is called before the work starts, with a context that lasts until the work is over.
// It reserves the stored tags that are known by then.
func (v View) BeginCreation(ctx context.Context, tags ...string) (*Creation, error) {
	untagged, err := v.listUntagged(ctx)
	if err != nil {
		return nil, err
	}
	c := v.newCreation(ctx, untagged)
	return c, c.Reserve(ctx, tags...)
}

func (v View) newCreation(request context.Context, untagged []string) *Creation {
	return &Creation{view: v, request: request, untagged: untagged, previous: map[string]string{}}
}

func (s *Store) listUntagged(ctx context.Context) (ids []string, err error) {
	err = eachImage(ctx, s, engine.FilterQuery(filters.NewArgs(filters.Arg("dangling", "true"))), func(row struct{ ID string }) {
		ids = append(ids, row.ID)
	})
	return ids, err
}

// Reserve is called before the daemon may move these stored tags. Each image that has one stays in
// the namespace, as a dangling image if that was its last name.
func (c *Creation) Reserve(ctx context.Context, tags ...string) error {
	for _, tag := range tags {
		id, err := c.view.Keep(ctx, tag)
		if err != nil {
			return err
		}
		c.previous[engine.ImageName(tag, false)] = id
	}
	if len(tags) == 0 {
		return nil
	}
	entry, err := c.view.creations.Begin(reservedTags{Namespace: c.view.Namespace, Previous: c.previous, Untagged: c.untagged})
	if err != nil {
		return err
	}
	context.AfterFunc(c.request, entry.Done)
	return nil
}

// reservedTags is the journal's entry for a [Creation] whose tags the daemon may move.
type reservedTags struct {
	Namespace Namespace         `json:"namespace"`
	Previous  map[string]string `json:"previous"`
	Untagged  []string          `json:"untagged,omitempty"`
}

// finishCreation adopts the images that got reserved tags before a crash.
func (s *Store) finishCreation(ctx context.Context, work reservedTags) error {
	c := View{Store: s, Namespace: work.Namespace}.newCreation(ctx, work.Untagged)
	c.previous = work.Previous
	for tag, previous := range work.Previous {
		found, err := c.view.inspect(ctx, tag)
		if err != nil {
			return err
		}
		if found.ID == "" || found.ID == previous {
			continue
		}
		// An image that is refused has been removed, which finishes the work too.
		if err := c.Adopt(ctx, found.ID); err != nil && engine.AsError(err).Status >= http.StatusInternalServerError {
			return err
		}
		// Work with no tag of its own has a made-up hidden one, until the image has its real one.
		if id, hidden := c.view.hides(tag); hidden && id != found.ID {
			if err := c.view.untag(ctx, tag); err != nil && !engine.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

// Adopt makes the image with that full ID the namespace's, and leaves it the host's too if it was. It
// does not check whose the image is: the caller has just made it. It goes on if the client has left.
//
// An image with more metadata than [engine.MaxMetadata] is refused and removed, and the reserved tags
// go back. If there is no such image, the error is a 404.
func (c *Creation) Adopt(ctx context.Context, id string) error {
	_, err := c.adopt(ctx, id)
	return err
}

// adopt is [Creation.Adopt] for a full ID or a stored tag, and returns the image.
func (c *Creation) adopt(ctx context.Context, name string) (record, error) {
	ctx = context.WithoutCancel(ctx)
	found, err := c.view.inspect(ctx, name)
	if err != nil {
		return found, err
	}
	if found.ID == "" {
		return found, noSuchImage(name)
	}
	gained := slices.DeleteFunc(found.tags(), func(tag string) bool {
		previous, reserved := c.previous[tag]
		return !reserved || previous == found.ID
	})
	if err := c.admit(ctx, found, gained); err != nil {
		return found, errors.Join(err, c.discard(ctx, found, gained))
	}
	for _, tag := range gained {
		c.view.noteMove(tag, c.previous[tag], found.ID)
	}
	// An image with a tag needs the hidden one too: other work may have reserved that tag long ago, and take it now.
	if slices.Contains(found.RepoTags, c.view.Hidden(found.ID)) {
		return found, nil
	}
	return found, c.view.Adopt(ctx, found.ID)
}

// admit is what comes before a namespace may have an image. gained are the tags that the work has already given it.
func (c *Creation) admit(ctx context.Context, found record, gained []string) error {
	if err := c.markHostOwned(ctx, found, gained); err != nil {
		return err
	}
	isOld := func(tag string) bool { return Owner(tag) == c.view.Namespace && !slices.Contains(gained, tag) }
	if slices.ContainsFunc(found.RepoTags, isOld) {
		return nil
	}
	return c.view.checkMetadata(ctx, found)
}

// markHostOwned marks the image if the host held it without a tag.
func (c *Creation) markHostOwned(ctx context.Context, found record, gained []string) error {
	// The containerd store also lists as dangling some images that have tags.
	isOlder := func(tag string) bool { return !slices.Contains(gained, tag) }
	if !slices.Contains(c.untagged, found.ID) || slices.ContainsFunc(found.tags(), isOlder) {
		return nil
	}
	// The journal takes the marker off again if the namespace does not get the image after all.
	entry, err := c.view.removals.Begin(removal{Image: found.ID})
	if err != nil {
		return err
	}
	context.AfterFunc(c.request, entry.Abandon)
	return c.view.tag(ctx, found.ID, hostOwned.Hidden(found.ID))
}

// discard undoes the work for an image that the namespace may not have.
func (c *Creation) discard(ctx context.Context, found record, gained []string) error {
	var unused []string
	for _, tag := range gained {
		if c.previous[tag] == "" {
			unused = append(unused, tag)
		} else if err := c.view.tag(ctx, c.previous[tag], tag); err != nil {
			return err
		}
	}
	if len(unused) == 0 { // an image goes only with its last name
		unused = append(unused, c.view.Hidden(found.ID))
		if err := c.view.Adopt(ctx, found.ID); err != nil {
			return err
		}
	}
	return c.view.removeNames(ctx, removal{Image: found.ID, Names: unused})
}

// checkMetadata refuses an image that would add too much to lists: to those of images, and to those
// of the containers that inherit its labels and its command.
func (s *Store) checkMetadata(ctx context.Context, found record) error {
	var withManifests struct{ Manifests []image.ManifestSummary }
	if found.Descriptor != nil {
		err := s.Lookups.Get(ctx, "/images/"+found.ID+"/json", map[string][]string{"manifests": {"1"}}, &withManifests)
		if err != nil {
			return err
		}
	}
	return engine.CheckMetadata(found.Config, found.Descriptor, withManifests.Manifests)
}

// Keep is called before a stored tag may move, and returns the ID of the image that has it. That
// image gets a hidden tag, and so stays in the namespace as a dangling image. While it has other
// names, that changes nothing.
func (v View) Keep(ctx context.Context, stored string) (id string, err error) {
	stored = engine.ImageName(stored, false)
	holder, err := v.inspect(ctx, stored)
	if err != nil || holder.ID == "" {
		return "", err
	}
	if slices.Contains(holder.RepoTags, v.Hidden(holder.ID)) {
		return holder.ID, nil
	}
	if err := v.Adopt(ctx, holder.ID); !engine.IsNotFound(err) {
		return holder.ID, err
	}
	return "", nil
}

// Adopt gives the image with that full ID the namespace's hidden tag. It checks nothing.
func (v View) Adopt(ctx context.Context, id string) error { return v.tag(ctx, id, v.Hidden(id)) }

// Tag gives the image with that full ID a stored name. Like [View.Adopt], it checks nothing.
func (v View) Tag(ctx context.Context, id, stored string) error {
	_, err := v.name(ctx, record{names: names{ID: id}}, stored)
	return err
}

// name gives the image a stored name, unless it has that already, and reports whether it was new.
func (v View) name(ctx context.Context, found record, stored string) (changed bool, err error) {
	if slices.Contains(found.RepoTags, stored) {
		return false, nil
	}
	previous, err := v.Keep(ctx, stored)
	if err != nil {
		return false, err
	}
	v.noteMove(stored, previous, found.ID)
	return true, v.tag(ctx, found.ID, stored)
}

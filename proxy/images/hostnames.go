package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"golang.org/x/sync/errgroup"

	"dockgate/engine"
)

// The daemon pulls and pushes only under plain names, which are the host's. So a namespace's pull or
// push has such a name for a while. This file records the host's names first, and puts them back.

// hostNames is the journal's entry for a pull or push: the host's names in one repository before it began.
type hostNames struct {
	// Name is what is pulled or pushed, in the short form. Without a tag or digest it is every tag.
	Name string
	// Tags has the image ID of each of the host's tags that Name covers.
	Tags map[string]string
	// Digests is the host's names with a digest, in all of the repository.
	Digests []string
	// Untagged is the images that the host held without a tag, of which a pull can yield one.
	Untagged []string
	// Pushed is the image that a push gives the tag. It is empty for a pull.
	Pushed string
	// Namespace is whose pull it is, and Wanted what it asked for.
	Wanted    string
	Namespace Namespace
	Began     time.Time
	// Pulls counts the pulls that share these names and have not failed, and those that were sent again.
	Pulls int

	// published has the IDs of the images that the classic store knows to be in the repository's registry.
	published map[string]bool
	// pulled maps each digest that one of the pulls got to the ID of its image.
	pulled map[string]string
	// heard has the daemon's tag and pull events for the names that Name covers, oldest first.
	heard []events.Message
}

func (n *hostNames) repository() string {
	named, _ := Parse(n.Name) // it was written from a parsed name
	return reference.FamiliarName(named)
}

func (n *hostNames) covers(tag string) bool { return tag == n.Name || repositoryOf(tag) == n.Name }

// addedDigests lists the image's plain digests in the repository that the host did not have.
func (n *hostNames) addedDigests(image record) []string {
	return slices.DeleteFunc(image.digestsIn(n.repository()), func(name string) bool { return slices.Contains(n.Digests, name) })
}

// lockRepository keeps the reading and the restoring of one repository's plain names apart.
// Tags, Pulls and heard change only within [holds.edit].
func (s *Store) lockRepository(ctx context.Context, repository string) (unlock func(), err error) {
	return s.lock(ctx, "the host's names in "+repository)
}

// readHostNames sets h.before, unless it fails.
func (s *Store) readHostNames(ctx context.Context, h *hold) error {
	repository := reference.FamiliarName(h.name)
	unlock, err := s.lockRepository(ctx, repository)
	if err != nil {
		return err
	}
	defer unlock()
	before := &hostNames{
		Name: reference.FamiliarString(h.name), Tags: map[string]string{}, Pushed: h.pushed, Began: time.Now(),
		published: map[string]bool{}, pulled: map[string]string{},
	}
	others := s.holds.underWay(repository)
	if i := slices.IndexFunc(others, func(other *hostNames) bool { return other.Name == before.Name }); i >= 0 {
		s.holds.edit(func() { h.before = others[i] }) // the daemon may show that pull's names by now
		return nil
	}
	// The daemon reads every image for either list, so they run side by side.
	var untagged errgroup.Group
	if h.purpose != forPush {
		untagged.Go(func() (err error) {
			before.Untagged, err = s.listUntagged(ctx)
			return err
		})
	}
	rows, err := s.listRepository(ctx, repository)
	if err := cmp.Or(err, untagged.Wait()); err != nil {
		return err
	}
	for _, row := range rows {
		for _, tag := range row.tags() {
			if before.covers(tag) {
				before.Tags[tag] = row.ID
			}
		}
		for _, name := range row.digestsIn(repository) {
			before.published[row.ID] = true
			isNew := func(other *hostNames) bool { return !slices.Contains(other.Digests, name) }
			if !slices.ContainsFunc(others, isNew) {
				before.Digests = append(before.Digests, name)
			}
		}
	}
	s.holds.edit(func() { h.before = before })
	return nil
}

// listRepository returns the images that have a plain name in the repository, with only those names.
func (s *Store) listRepository(ctx context.Context, repository string) (rows []record, err error) {
	pattern := strings.NewReplacer("[", `\[`, "]", `\]`).Replace(repository) // around an IPv6 address
	err = eachImage(ctx, s, engine.FilterQuery(filters.NewArgs(filters.Arg("reference", pattern))), func(row names) {
		rows = append(rows, record{names: row})
	})
	return rows, err
}

// restore takes off an image the plain names that it did not have before, and gives the host its
// tags back. An image with no other name is deleted. The caller has locked the repository.
func (s *Store) restore(ctx context.Context, before *hostNames, image record) error {
	repository := before.repository()
	tags := image.tagsIn(repository)
	digests := image.digestsIn(repository)
	added := before.addedDigests(image)
	left := len(tags)
	for _, tag := range tags {
		if !s.isMoved(ctx, before, tag, image.ID) {
			continue
		}
		left--
		returned, err := s.returnTag(ctx, before, tag)
		switch {
		case err != nil || returned:
		case left == 0 && len(added) < len(digests):
			err = s.untagOnly(ctx, tag) // the daemon would take the host's digests along with the last tag
		default:
			err = s.dropTag(ctx, image.ID, tag)
			if left == 0 {
				added = nil // they went with the last tag
			}
		}
		if err != nil {
			return err
		}
	}
	if left > 0 || len(added) == 0 {
		return nil
	}
	return s.dropDigests(ctx, image.ID, repository, added)
}

// dropDigests takes plain digests off an image. The containerd store lists a digest for as long as
// the image has a tag in its repository, and removes it along with those tags. A pull can set one at
// any moment, so this looks at the image anew, and afterwards at the tags that are being pulled.
func (s *Store) dropDigests(ctx context.Context, id, repository string, digests []string) error {
	image, err := s.inspect(ctx, id)
	if err != nil || len(image.tagsIn(repository)) > 0 {
		return err
	}
	hasOtherNames := len(image.RepoTags) > 0 && len(image.digestsIn(repository)) == 0
	if hasOtherNames { // without any name, the image itself goes with a digest that it once had
		return nil
	}
	for _, name := range digests {
		if err := s.dropTag(ctx, id, name); err != nil {
			return err
		}
	}
	for _, other := range s.holds.underWay(repository) {
		if err := s.returnLostTag(ctx, other); err != nil {
			return err
		}
	}
	return nil
}

// returnLostTag gives the host back the tag of a pull or push, if it names no image. The caller
// has locked the repository.
func (s *Store) returnLostTag(ctx context.Context, before *hostNames) error {
	if isDigest(before.Name) {
		return nil
	}
	holder, err := s.inspect(ctx, before.Name)
	if err != nil || holder.ID != "" {
		return err
	}
	if before.Pushed == "" {
		s.noteHostsTag(ctx, before, before.Name, before.Tags[before.Name])
	}
	_, err = s.returnTag(ctx, before, before.Name)
	return err
}

// returnTag puts a tag on the image of the host's that had it. It reports false if there is none.
func (s *Store) returnTag(ctx context.Context, before *hostNames, tag string) (returned bool, err error) {
	if before.Tags[tag] == "" {
		return false, nil
	}
	const tries = 5 // the containerd store moves a tag in two steps, and fails if a pull sets it between them
	for range tries {
		err = s.tag(ctx, before.Tags[tag], tag)
		if err == nil || engine.AsError(err).Status != http.StatusInternalServerError {
			break
		}
	}
	if engine.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// isMoved reports whether the image with that ID has a plain tag because of the pull or push.
func (s *Store) isMoved(ctx context.Context, before *hostNames, tag, id string) bool {
	if !before.covers(tag) || before.Tags[tag] == id {
		return false
	}
	if before.Pushed != "" {
		return id == before.Pushed
	}
	s.noteHostsTag(ctx, before, tag, id)
	return before.Tags[tag] != id
}

// undo restores the host's names wherever a pull or push stopped.
func (s *Store) undo(ctx context.Context, before *hostNames) error {
	unlock, err := s.lockRepository(ctx, before.repository())
	if err != nil {
		return err
	}
	defer unlock()
	if before.Pushed != "" {
		return s.endPush(ctx, before)
	}
	rows, err := s.listRepository(ctx, before.repository())
	for _, row := range rows {
		err = errors.Join(err, s.undoPull(ctx, before, row))
	}
	return err
}

// undoPull restores one image's names. It deletes the image if it came with the pull and no namespace has it.
func (s *Store) undoPull(ctx context.Context, before *hostNames, image record) error {
	moved := func(tag string) bool { return before.covers(tag) && before.Tags[tag] != image.ID }
	// A tag that another pull covers, or that the host has added, keeps its digests.
	if !slices.ContainsFunc(image.tags(), moved) && len(before.addedDigests(image)) == 0 {
		return nil
	}
	if !slices.Contains(before.Untagged, image.ID) {
		return s.restore(ctx, before, image)
	}
	entry, err := s.removals.Begin(removal{Image: image.ID})
	if err != nil {
		return err
	}
	defer entry.Abandon()
	if err := s.tag(ctx, image.ID, hostOwned.Hidden(image.ID)); err != nil {
		return err
	}
	return errors.Join(s.restore(ctx, before, image), s.giveBack(ctx, image.ID))
}

// finishNaming gives the namespace the digest of an image whose pull stopped just before that.
func (s *Store) finishNaming(ctx context.Context, before *hostNames) error {
	v := View{Store: s, Namespace: before.Namespace}
	stored, invalid := v.Stored(before.Wanted)
	if invalid != nil {
		return nil //nolint:nilerr // Then no image has that name.
	}
	image, err := s.inspect(ctx, stored)
	if err != nil || !slices.Contains(slices.Concat(image.RepoTags, image.RepoDigests), before.Name) {
		return err
	}
	for _, name := range image.digestsIn(before.repository()) {
		stored, _ := v.Stored(name) // fits, as the repository does
		if _, err := v.name(ctx, image, stored); err != nil {
			return err
		}
	}
	return nil
}

// repairHostNames is the journal's repair for a pull or push.
func (s *Store) repairHostNames(ctx context.Context, before *hostNames) error {
	named, err := Parse(before.Name)
	if err != nil {
		return err
	}
	h := &hold{name: named, purpose: forPush}
	if s.holds.tryAcquire(h) != nil {
		return fmt.Errorf("%s is in use", before.Name)
	}
	defer s.holds.release(h)
	s.holds.edit(func() { h.before = before })
	if before.Pushed == "" {
		if err := s.finishNaming(ctx, before); err != nil {
			return err
		}
	}
	return s.undo(ctx, before)
}

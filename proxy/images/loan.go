package images

import (
	"context"
	"slices"
	"strconv"

	"github.com/distribution/reference"

	"dockgate/internal/keylock"
)

// The daemon pushes only what has the plain tag, and a pull or push gives the image a plain name
// with its digest. This file lends the namespaces those names of the host's, and takes them back.

// sharing is the party of all who use a repository's plain names as they are.
const sharing = "sharing"

// Use waits until no tag in the repository of a plain name is on loan, and keeps it so until ctx
// ends. So a request that passes the gateway never gets, moves or pushes a lent tag.
func (s *Store) Use(ctx context.Context, name string) error {
	named, invalid := reference.ParseNormalizedNamed(name)
	if invalid != nil {
		return nil //nolint:nilerr // It is an ID, or the daemon refuses it.
	}
	if s.swept != nil { // before the first sweep, the last run's loans may still stand
		select {
		case <-s.swept:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	lock, err := s.turns.Acquire(ctx, reference.FamiliarName(named), sharing)
	if err == nil {
		context.AfterFunc(ctx, lock.Release)
	}
	return err
}

// bareLabel says that the host had no name for the lent image in the tag's repository.
const bareLabel = "dockgate.bare"

// loanNotes are the notes about the loan of a plain tag.
func loanNotes(tag string) (job, onLent, onDisplaced string, err error) {
	job, err = pushing.Stored(tag)
	onLent, _ = lent.Stored(tag) // the three have one length
	onDisplaced, _ = displaced.Stored(tag)
	return job, onLent, onDisplaced, err
}

// lend gives the image a plain tag. The notes come first, so that any step can be undone. The
// caller has the repository's turn alone.
func (s *Store) lend(ctx context.Context, tag, id string) error {
	job, onLent, onDisplaced, err := loanNotes(tag)
	if err != nil {
		return err
	}
	if err := s.endLoan(ctx, tag); err != nil { // one that a crash left
		return err
	}
	hosts, err := s.inspect(ctx, tag)
	if err != nil || hosts.ID == id {
		return err
	}
	image, err := s.inspect(ctx, id)
	if err != nil {
		return err
	}
	bare := !slices.ContainsFunc(slices.Concat(image.RepoTags, image.RepoDigests), inRepository(repositoryOf(tag)))
	if err := s.begin(ctx, job, bareLabel+"="+strconv.FormatBool(bare)); err != nil {
		return err
	}
	if hosts.ID != "" {
		if err := s.tag(ctx, hosts.ID, onDisplaced); err != nil {
			return err
		}
	}
	if err := s.tag(ctx, id, onLent); err != nil {
		return err
	}
	return s.tag(ctx, id, tag)
}

// endLoan undoes as much of lend and of the push as was done.
func (s *Store) endLoan(ctx context.Context, tag string) error {
	job, onLent, onDisplaced, err := loanNotes(tag)
	if err != nil {
		return err
	}
	noted, err := s.inspect(ctx, job)
	if err != nil || noted.ID == "" {
		return err
	}
	image, err := s.inspect(ctx, onLent)
	if err != nil {
		return err
	}
	hosts, err := s.inspect(ctx, onDisplaced)
	bare := noted.Config.Labels[bareLabel] == "true"
	switch {
	case err != nil || !slices.Contains(image.RepoTags, tag): // the host may have moved the tag since
	case hosts.ID != "":
		err = s.tag(ctx, hosts.ID, tag)
	case bare:
		err = s.untag(ctx, tag)
	default: // the daemon would remove the host's other names in the repository too
		err = s.vacate(ctx, tag)
	}
	for _, name := range image.RepoDigests {
		if err == nil && bare && repositoryOf(name) == repositoryOf(tag) {
			err = s.forgetDigest(ctx, name)
		}
	}
	for _, note := range []string{onLent, onDisplaced} {
		if err == nil {
			err = s.release(ctx, note)
		}
	}
	if err != nil {
		return err
	}
	return s.untag(ctx, job)
}

// beginPull notes that a plain name with a digest is not the host's, unless it is there already.
// The caller shares that name's turn, and calls endPull once it has left.
func (s *Store) beginPull(ctx context.Context, name string) error {
	job, err := pulling.Stored(name)
	if err != nil {
		return err
	}
	defer s.alone(job).Release()
	for _, either := range []string{name, job} {
		if found, err := s.inspect(ctx, either); err != nil || found.ID != "" {
			return err
		}
	}
	return s.begin(ctx, job)
}

// endPull takes the name away again, or leaves that to a pull that still needs it.
func (s *Store) endPull(ctx context.Context, name string) error {
	lock, last := s.turns.TryAcquire(name, keylock.Exclusive)
	if !last {
		return nil
	}
	defer lock.Release()
	job, _ := pulling.Stored(name) // beginPull has reported a name that is too long
	if noted, err := s.inspect(ctx, job); err != nil || noted.ID == "" {
		return err
	}
	if err := s.forgetDigest(ctx, name); err != nil {
		return err
	}
	return s.untag(ctx, job)
}

// forgetDigest removes a plain name with a digest, unless the host has a tag beside it, which the
// containerd store would remove along with it. An image with no other name stays, dangling.
func (s *Store) forgetDigest(ctx context.Context, name string) error {
	found, err := s.inspect(ctx, name)
	tags := found.tags()
	switch {
	case err != nil || found.ID == "" || slices.ContainsFunc(tags, inRepository(repositoryOf(name))):
		return err
	case len(tags) > 0:
		return s.untag(ctx, name)
	}
	if err := s.tag(ctx, found.ID, spared.Hidden(found.ID)); err != nil {
		return err
	}
	if err := s.untag(ctx, name); err != nil {
		return err
	}
	return s.giveBack(ctx, found.ID)
}

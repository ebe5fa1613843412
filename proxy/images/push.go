package images

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"

	"dockgate/engine"
)

// Push sends one of the namespace's tags to its registry, or all of a repository's if name has no
// tag. It is for the caller to check that the repository is granted: the daemon pushes only what
// has the plain tag, so the namespace's image has it on the host for that long.
func (v View) Push(ctx context.Context, name string, t Transfer) error {
	named, err := Parse(name)
	if err != nil {
		return err
	}
	if _, digested := named.(reference.Digested); digested {
		return engine.Errorf(http.StatusBadRequest, "cannot push a digest reference")
	}
	v.MayBorrow = nil
	matches := make([]Match, 1)
	if reference.IsNameOnly(named) {
		matches, err = v.TagsOf(ctx, named)
	} else {
		matches[0], err = v.Find(ctx, named.String())
	}
	if len(matches) == 0 && err == nil || engine.IsNotFound(err) {
		return engine.Errorf(http.StatusNotFound, "An image does not exist locally with the tag: %s", reference.FamiliarString(named))
	} else if err != nil {
		return err
	}
	for _, m := range matches {
		if err := v.push(ctx, m, t); err != nil {
			return err
		}
	}
	v.Tell(events.ActionPush, reference.FamiliarString(named), reference.FamiliarName(named), matches[0].Labels)
	return nil
}

var pushedDigest = regexp.MustCompile(`^[\w.-]+: digest: (sha256:[0-9a-f]{64}) size`)

func (v View) push(ctx context.Context, m Match, t Transfer) (err error) {
	unlock, err := v.lock(ctx, m.Name)
	if err != nil {
		return err
	}
	defer unlock()
	// A loan is never left half-way because the client has gone.
	steady := context.WithoutCancel(ctx)
	if err := v.endLoan(steady, m.Name, false); err != nil { // one that a crash left
		return err
	}
	before, err := v.inspect(steady, m.ID)
	if err != nil {
		return err
	}
	repository, digest := repositoryOf(m.Name), ""
	bare := !slices.ContainsFunc(slices.Concat(before.RepoTags, before.RepoDigests), inRepository(repository))
	defer func() {
		failed := v.endLoan(steady, m.Name, bare)
		if failed != nil {
			go v.Recover(steady)
		} else if digest != "" && bare {
			failed = v.forgetDigest(steady, repository+"@"+digest)
		}
		err = errors.Join(err, failed)
	}()
	if err := v.lend(steady, m.Name, m.ID); err != nil {
		return err
	}

	query := t.query(url.Values{"tag": {m.Name[len(repository)+1:]}})
	header := t.header()
	if header.Get("X-Registry-Auth") == "" {
		header.Set("X-Registry-Auth", "e30=") // "{}": without the header, older engines want a body
	}
	reply, err := v.send(ctx, http.MethodPost, t.path("/images/"+repository+"/push"), query, header, nil)
	if err != nil {
		return err
	}
	err = follow(reply, func(line *message) error {
		if found := pushedDigest.FindStringSubmatch(line.Status); found != nil {
			digest = found[1]
		}
		return t.report(line.line)
	})
	if err != nil || digest == "" {
		return err
	}
	stored, _ := v.Stored(repository + "@" + digest) // fits, as the repository does
	_, err = v.name(steady, m.ID, stored)
	return err
}

// loanNotes are the notes about the loan of a plain tag.
func loanNotes(tag string) (onLent, onDisplaced string, err error) {
	if onLent, err = lent.Stored(tag); err == nil {
		onDisplaced, err = displaced.Stored(tag)
	}
	return onLent, onDisplaced, err
}

// lend gives the image a plain tag. The notes come first, so that any step can be undone.
func (s *Store) lend(ctx context.Context, tag, id string) error {
	onLent, onDisplaced, err := loanNotes(tag)
	if err != nil {
		return err
	}
	hosts, err := s.inspect(ctx, tag)
	if err != nil || hosts.ID == id {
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

// endLoan undoes as much of lend as was done, unless the host has moved the tag since. bare says
// that the host had no name in that repository for the image, which the daemon would remove too.
func (s *Store) endLoan(ctx context.Context, tag string, bare bool) error {
	onLent, onDisplaced, err := loanNotes(tag)
	if err != nil {
		return err
	}
	holder, err := s.inspect(ctx, tag)
	if err != nil {
		return err
	}
	hosts, err := s.inspect(ctx, onDisplaced)
	switch {
	case err != nil || !slices.Contains(holder.RepoTags, onLent):
	case hosts.ID != "":
		err = s.tag(ctx, hosts.ID, tag)
	case bare:
		err = s.untag(ctx, tag)
	default:
		err = s.vacate(ctx, tag)
	}
	if err == nil {
		err = s.release(ctx, onLent)
	}
	if err == nil {
		err = s.release(ctx, onDisplaced)
	}
	return err
}

// Recover undoes what a gateway that was killed left half-way. It tries until the daemon answers.
func (s *Store) Recover(ctx context.Context) {
	began := time.Now()
	for wait := time.Second; ; wait = min(2*wait, time.Minute) {
		err := s.sweep(ctx, began)
		if err == nil {
			return
		} else if wait == time.Second && !errors.Is(err, engine.ErrUnreachable) {
			slog.Warn("cannot check for image tags that a push left on loan; trying again", "error", err)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) sweep(ctx context.Context, began time.Time) error {
	rows, err := s.list(ctx, nil)
	failures := []error{err}
	for _, row := range rows {
		for _, tag := range row.RepoTags {
			plain, onLoan := lent.Plain(tag)
			if !onLoan {
				plain, onLoan = displaced.Plain(tag)
			}
			switch {
			case onLoan:
				failures = append(failures, s.recallLoan(ctx, reference.FamiliarString(plain)))
			case tag == spared.Hidden(row.ID):
				failures = append(failures, s.giveBack(ctx, row.ID))
			case startWith(row.RepoTags, void.Prefix()) && row.Created <= began.Unix():
				failures = append(failures, s.untag(ctx, tag))
			}
		}
	}
	return errors.Join(failures...)
}

func (s *Store) recallLoan(ctx context.Context, tag string) error {
	unlock, err := s.lock(ctx, tag)
	if err != nil {
		return err
	}
	defer unlock()
	return s.endLoan(ctx, tag, false)
}

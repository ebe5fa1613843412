package images

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/progress"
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
	repository, digest := repositoryOf(m.Name), ""
	lock, free := v.turns.TryAcquire(repository, keylock.Exclusive)
	if !free {
		_ = t.report((&progress.Message{Status: "Waiting for others who use the host's names in " + repository}).Line()) // ctx ends if the client has left
		if lock, err = v.turns.Acquire(ctx, repository, keylock.Exclusive); err != nil {
			return err
		}
	}
	defer lock.Release()
	// A loan is never left half-way because the client has gone.
	steady := context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, v.orRecover(v.endLoan(steady, m.Name))) }()
	if err := v.lend(steady, m.Name, m.ID); err != nil {
		return err
	}

	query := t.query(url.Values{"tag": {m.Name[len(repository)+1:]}})
	header := t.header()
	if header.Get("X-Registry-Auth") == "" {
		header.Set("X-Registry-Auth", "e30=") // "{}": without the header, older engines want a body
	}
	err = v.post(ctx, engine.Versioned(t.Version, "/images/"+repository+"/push"), query, header, nil, func(line *progress.Message) error {
		if found := pushedDigest.FindStringSubmatch(line.Status); found != nil {
			digest = found[1]
		}
		return t.report(line.Raw)
	})
	if err != nil || digest == "" {
		return err
	}
	stored, _ := v.Stored(repository + "@" + digest) // fits, as the repository does
	_, err = v.name(steady, m.ID, stored)
	return err
}

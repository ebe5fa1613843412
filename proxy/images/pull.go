package images

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/registry"

	"dockgate/engine"
	"dockgate/proxy/progress"
)

// Pull gives the namespace an image from a registry, and returns its ID. A name without a tag
// means "latest". It is for the caller to check that the registry is granted.
//
// The registry is asked first, with the caller's credentials, so what the daemon already holds
// opens no door. The daemon then pulls by digest, so no tag of the host's moves.
func (v View) Pull(ctx context.Context, name string, t Transfer) (id string, err error) {
	named, err := Parse(name)
	if err != nil {
		return "", err
	}
	named = reference.TagNameOnly(named)
	got, changed, err := v.pull(ctx, named, t)
	if err != nil {
		return "", err
	}
	return got.ID, v.pulled(named, changed, got.Config.Labels, t)
}

// PullAll is [View.Pull] for every tag of a repository.
func (v View) PullAll(ctx context.Context, repository reference.Named, t Transfer) error {
	tags, err := v.remoteTags(ctx, repository, t.Header)
	if err != nil {
		return err
	}
	anyChanged := false
	for _, tag := range tags {
		named, err := reference.WithTag(repository, tag)
		if err != nil {
			return engine.Errorf(http.StatusBadGateway, "the registry lists a tag that is not valid: %q", tag)
		}
		_, changed, err := v.pull(ctx, named, t)
		if err != nil {
			return err
		}
		anyChanged = anyChanged || changed
	}
	return v.pulled(repository, anyChanged, nil, t)
}

// pulled ends the progress by what the namespace had, as the daemon's line would tell what others have.
func (v View) pulled(named reference.Named, changed bool, labels map[string]string, t Transfer) error {
	status := "Status: Image is up to date for "
	if changed {
		status = "Status: Downloaded newer image for "
	}
	v.Tell(events.ActionPull, reference.FamiliarString(named), reference.FamiliarName(named), labels)
	return t.report((&progress.Message{Status: status + reference.FamiliarString(named)}).Line())
}

func (v View) pull(ctx context.Context, named reference.Named, t Transfer) (got record, changed bool, err error) {
	stored, err := v.store(named)
	if err != nil {
		return got, false, err
	}
	pinned, err := v.locate(ctx, named, t)
	if err != nil {
		return got, false, err
	}
	untagged, err := v.Untagged(ctx)
	if err != nil {
		return got, false, err
	}
	storedDigest, _ := v.store(pinned) // fits, as the repository does
	claim := func(ctx context.Context, found record) error {
		got = found
		err := untagged.Spare(ctx, got.ID)
		for _, name := range slices.Compact([]string{storedDigest, stored}) {
			if previous := ""; err == nil {
				previous, err = v.name(ctx, got.ID, name)
				changed = previous != got.ID
			}
		}
		return err
	}
	err = v.fetch(ctx, named, pinned, t, claim)
	if err != nil && strings.Contains(engine.AsError(err).Message, "cannot overwrite digest") {
		// The classic store lets an index's digest name one platform only. The layers are in by now.
		if pinned, err = v.platformOf(ctx, pinned, t); err == nil {
			t.Progress = nil
			err = v.fetch(ctx, named, pinned, t, claim)
		}
	}
	return got, changed, err
}

// fetch has the daemon pull by digest, and calls claim while that name is sure to be there.
func (v View) fetch(ctx context.Context, named reference.Named, pinned reference.Canonical, t Transfer, claim func(context.Context, record) error) (err error) {
	byDigest := reference.FamiliarString(pinned)
	repository, err := v.turns.Acquire(ctx, repositoryOf(byDigest), sharing) // the end of a push would take the name
	if err != nil {
		return err
	}
	defer repository.Release()
	lock, err := v.turns.Acquire(ctx, byDigest, sharing)
	if err != nil {
		return err
	}
	steady := context.WithoutCancel(ctx)
	defer func() {
		lock.Release()
		err = errors.Join(err, v.orRecover(v.endPull(steady, byDigest)))
	}()
	if err := v.beginPull(steady, byDigest); err != nil {
		return err
	}
	// The daemon may find the image there just as its last holder removes it.
	for range 3 {
		if err := v.download(ctx, named, pinned, t); err != nil {
			return err
		}
		got, err := v.inspect(steady, byDigest)
		if err == nil && got.ID == "" {
			continue
		} else if err == nil {
			err = claim(steady, got)
		}
		if !engine.IsNotFound(err) {
			return err
		}
	}
	return engine.Errorf(http.StatusConflict, "%s was removed while it was pulled; pull it again", byDigest)
}

// locate asks the registry for the digest that named stands for.
func (v View) locate(ctx context.Context, named reference.Named, t Transfer) (reference.Canonical, error) {
	reply, err := accepted(v.Daemon.Transport.RoundTrip(request(ctx, http.MethodGet, "/distribution/"+named.String()+"/json", nil, t.header()))) //nolint:bodyclose // decode closes it.
	if err != nil {
		return nil, asPullError(named, engine.AsError(err))
	}
	var found registry.DistributionInspect
	if err := decode(reply, &found); err != nil {
		return nil, err
	}
	if digested, ok := named.(reference.Canonical); ok {
		return digested, nil
	}
	return reference.WithDigest(reference.TrimNamed(named), found.Descriptor.Digest)
}

// asPullError uses the words and the status that clients know from a pull.
func asPullError(named reference.Named, err *engine.Error) error {
	switch {
	case err.Cause != nil:
	case strings.Contains(err.Message, "manifest unknown"):
		return engine.Errorf(http.StatusNotFound, "manifest for %s not found: %s", reference.FamiliarString(named), err.Message)
	case err.Status == http.StatusForbidden || strings.Contains(err.Message, "denied:"):
		return engine.Errorf(http.StatusNotFound, "pull access denied for %s, repository does not exist or may require 'docker login': %s", reference.FamiliarName(named), err.Message)
	}
	return err
}

func (v View) download(ctx context.Context, named reference.Named, pinned reference.Canonical, t Transfer) error {
	query := t.query(url.Values{"fromImage": {pinned.Name()}, "tag": {pinned.Digest().String()}})
	tagged, byTag := named.(reference.Tagged)
	return v.post(ctx, engine.Versioned(t.Version, "/images/create"), query, t.header(), nil, func(m *progress.Message) error {
		switch {
		case strings.HasPrefix(m.Status, "Status: "):
			return nil
		case strings.HasPrefix(m.Status, "Pulling from ") && byTag:
			m.ID = tagged.Tag()
			return t.report(m.Line())
		}
		return t.report(m.Raw)
	})
}

// PullForHost is a pull as the daemon does it, for a host-wide user.
func (s *Store) PullForHost(ctx context.Context, name string, t Transfer) error {
	return s.post(ctx, "/images/create", t.query(url.Values{"fromImage": {name}}), t.header(), nil, func(m *progress.Message) error { return t.report(m.Raw) })
}

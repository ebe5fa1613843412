package images

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/opencontainers/go-digest"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/progress"
)

// PushNeed is the grant that a namespace needs to push a name, beyond those that a host-wide user
// needs. flag says in a refusal what asked for the push.
func PushNeed(flag string, named reference.Named) host.Need {
	return host.Need{Flag: flag + " " + reference.FamiliarString(named), Resource: "repositories", Name: named.Name()}
}

// Push sends one of the namespace's tags to its registry, or all of a repository's if name has no
// tag. It is for the caller to check that the repository is granted: the daemon pushes only what
// has the plain tag, so the namespace's image has it on the host for that long.
func (v View) Push(ctx context.Context, name string, t Transfer) error {
	named, err := Parse(name)
	if err != nil {
		return err
	}
	if isDigest(named.String()) {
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
	out := newBacklog(t.Progress)
	defer out.flush()
	for _, m := range matches {
		if err := v.push(ctx, m, t, out); err != nil {
			return err
		}
	}
	v.PublishEvent(events.ActionPush, reference.FamiliarString(named), reference.FamiliarName(named), matches[0].Labels)
	return nil
}

func (v View) push(ctx context.Context, m Match, t Transfer, out *backlog) error {
	named, err := Parse(m.Name)
	if err != nil {
		return err
	}
	h := &hold{name: named, purpose: forPush, pushed: m.ID}
	if err := v.holds.acquire(ctx, h, out.announce); err != nil {
		return err
	}
	defer v.holds.release(h)
	if err := v.readHostNames(ctx, h); err != nil {
		return err
	}
	entry, err := v.transfers.Begin(h.before)
	if err != nil {
		return err
	}
	defer entry.Abandon()

	steady := context.WithoutCancel(ctx) // the host's names never stay half-way because the client has gone
	err = v.beginPush(steady, h.before)
	if err == nil {
		err = v.upload(ctx, m, t, out)
	}
	if failure := v.undo(steady, h.before); failure != nil {
		return errors.Join(err, failure)
	}
	entry.Done()
	return err
}

var pushedDigest = regexp.MustCompile(`^[\w.-]+: digest: (sha256:[0-9a-f]{64}) size`)

// upload has the daemon push the plain tag, and gives the namespace the digest that results.
func (v View) upload(ctx context.Context, m Match, t Transfer, out *backlog) error {
	repository := repositoryOf(m.Name)
	var manifest string
	header := t.header()
	if header.Get("X-Registry-Auth") == "" {
		header.Set("X-Registry-Auth", "e30=") // "{}": without the header, older engines want a body
	}
	query := t.query(url.Values{"tag": {m.Name[len(repository)+1:]}})
	send := v.post(engine.Versioned(t.Version, "/images/"+repository+"/push"), query, header)
	err := v.follow(ctx, &v.uploads, v.owner(t), repository, send, out, func(line *progress.Message) error {
		if found := pushedDigest.FindStringSubmatch(line.Status); found != nil {
			manifest = found[1]
		}
		return out.relay(line)
	})
	if err != nil || manifest == "" {
		return err
	}
	stored, _ := v.Stored(repository + "@" + manifest) // fits, as the repository does
	_, err = v.name(context.WithoutCancel(ctx), record{names: names{ID: m.ID}}, stored)
	return err
}

// pushMarkers are the marker tags for the push of a plain tag. They are empty if it is too long to have any.
func pushMarkers(tag string) (onPushed, onDisplaced string) {
	onPushed, _ = pushed.Stored(tag)
	onDisplaced, _ = displaced.Stored(tag)
	return onPushed, onDisplaced
}

// beginPush gives the image its temporary push tag.
func (s *Store) beginPush(ctx context.Context, before *hostNames) error {
	unlock, err := s.lockRepository(ctx, before.repository()) // or a pull could take the tag along with its digest
	if err != nil {
		return err
	}
	defer unlock()
	hosts := before.Tags[before.Name]
	if hosts == before.Pushed {
		return nil
	}
	onPushed, onDisplaced := pushMarkers(before.Name)
	if onPushed == "" {
		return engine.Errorf(http.StatusBadRequest, "invalid reference format: this repository name is too long to push from a namespace")
	}
	if hosts != "" {
		s.createPlaceholder(ctx, before.Name, hosts)
		if err := s.tag(ctx, hosts, onDisplaced); err != nil {
			return err
		}
	}
	if err := s.tag(ctx, before.Pushed, onPushed); err != nil {
		return err
	}
	return s.tag(ctx, before.Pushed, before.Name)
}

// endPush undoes as much of beginPush and of the push as was done. The caller has locked the repository.
func (s *Store) endPush(ctx context.Context, before *hostNames) error {
	image, err := s.inspect(ctx, before.Pushed)
	if err != nil {
		return err
	}
	if err := s.returnLostTag(ctx, before); err != nil { // a prune on the host may have taken it
		return err
	}
	if err := s.restore(ctx, before, image); err != nil {
		return err
	}
	onPushed, onDisplaced := pushMarkers(before.Name)
	if onPushed == "" {
		return nil
	}
	// If the namespace has removed the image in the meantime, it goes now.
	if err := s.dropTag(ctx, before.Pushed, onPushed); err != nil {
		return err
	}
	return errors.Join(s.removeMarker(ctx, onDisplaced), s.removePlaceholder(ctx, before), s.giveBack(ctx, before.Pushed))
}

// The containerd store's prune spares a used image by the name that its container was made with, and
// during a push that name is on another image. It also spares one that a container was made from by
// ID. So the host's image gets such a container as a placeholder, which is never started.

func placeholderName(tag string) string {
	return "dockgate-push-" + digest.FromString(tag).Encoded()[:16]
}

// createPlaceholder lets the push go on after a failure, which matters only if the host also prunes just then.
func (s *Store) createPlaceholder(ctx context.Context, tag, id string) {
	facts, err := s.Lookups.Defaults(ctx)
	if err != nil || !facts.ContainerdStore() {
		return
	}
	used := false
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("ancestor", id)))
	query.Set("all", "1")
	_ = eachRow(ctx, s, "/containers/json", query, func(struct{}) { used = true })
	if used {
		config := container.Config{Image: id, Entrypoint: []string{"none"}, NetworkDisabled: true}
		_ = s.Daemon.Call(ctx, http.MethodPost, "/containers/create", url.Values{"name": {placeholderName(tag)}}, config, nil)
	}
}

func (s *Store) removePlaceholder(ctx context.Context, before *hostNames) error {
	if before.Tags[before.Name] == "" {
		return nil
	}
	err := s.Daemon.Call(ctx, http.MethodDelete, "/containers/"+placeholderName(before.Name), url.Values{"v": {"1"}}, nil, nil)
	if engine.IsNotFound(err) {
		return nil
	}
	return err
}

package images

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/proxy/progress"
)

// Pull gives the namespace an image from a registry, and returns its ID. A name without a tag
// means "latest". It is for the caller to check that the registry is granted.
//
// The daemon pulls the plain name with the caller's credentials, so mirrors, certificates and rate
// limits are those of its own pulls. Then the image gets its stored names, and the host its own back.
func (v View) Pull(ctx context.Context, name string, t Transfer) (id string, err error) {
	named, err := Parse(name)
	if err != nil {
		return "", err
	}
	return v.pull(ctx, reference.TagNameOnly(named), t)
}

// pull is [View.Pull], except that a name without a tag stands for every tag of the repository.
func (v View) pull(ctx context.Context, named reference.Named, t Transfer) (id string, err error) {
	p := &pull{View: v, request: ctx, named: named, transfer: t}
	err = p.run(ctx)
	return p.got.ID, err
}

// pull is one pull in a namespace.
type pull struct {
	View
	request  context.Context
	named    reference.Named // as the user asked for it
	transfer Transfer
	facts    daemon.Defaults
	out      *backlog

	// proved says that the registry has accepted the caller's credentials. Until then the progress,
	// which tells what the daemon already has, is withheld.
	proved   bool
	withheld [][]byte

	got     record
	changed bool
}

// errVanished is an image that lost its plain name, or was removed, before the pull could name it.
var errVanished = errors.New("the image has vanished")

func (p *pull) run(ctx context.Context) (err error) {
	if _, err := p.store(p.named); err != nil {
		return err
	}
	p.facts, err = p.Lookups.Defaults(ctx)
	if err != nil {
		return err
	}
	p.out = newBacklog(p.transfer.Progress)
	defer p.out.flush()
	// The daemon asks the registry for every tag. Only the classic store takes a digest from what it holds.
	_, byDigest := p.named.(reference.Canonical)
	p.proved = !byDigest || p.facts.ContainerdStore()

	const tries = 20 // each is lost only if the last holder of the image removes it just then
	name := reference.FamiliarString(p.named)
	for range tries {
		err = p.try(ctx)
		if !errors.Is(err, errVanished) {
			break
		}
	}
	if errors.Is(err, errVanished) {
		return engine.Errorf(http.StatusConflict, "%s was removed while it was pulled; pull it again", name)
	}
	if err != nil {
		return err
	}
	p.PublishEvent(events.ActionPull, name, reference.FamiliarName(p.named), p.got.Config.Labels)
	// The daemon's own last line would tell what others have.
	if p.changed {
		p.out.announce("Status: Downloaded newer image for " + name)
	} else {
		p.out.announce("Status: Image is up to date for " + name)
	}
	return nil
}

// try pulls the name as the user gave it. If the host's tag must not move, it pulls the tag's digest.
func (p *pull) try(ctx context.Context) error {
	h, err := p.chooseHold(ctx)
	if err != nil {
		return err
	}
	err = p.fetch(ctx, h)
	// The classic store lets a digest name one platform only. Unless the host has it, it is another pull's, for a moment.
	taken := err != nil && strings.HasPrefix(strings.ToLower(engine.AsError(err).Message), "cannot overwrite digest")
	if taken && !slices.Contains(h.before.Digests, h.before.Name) {
		return errVanished
	}
	return err
}

// fetch has the daemon pull the held name, claims what arrives, and releases the hold.
func (p *pull) fetch(ctx context.Context, h *hold) error {
	steady := context.WithoutCancel(ctx) // the host's names never stay half-way because the client has gone
	unmark, err := p.markReplaced(steady, p.holds.hostsImage(h))
	if err != nil {
		p.holds.release(h)
		return err
	}
	finish := func() {
		unmark()
		p.holds.release(h)
	}
	entry, err := p.beginEntry(h.before)
	if err != nil {
		finish()
		return err
	}
	arrived, err := p.download(ctx, h)
	refused := err != nil && engine.AsError(err).Relayed && arrived == nil && p.got.ID == ""
	if refused {
		p.holds.edit(func() { h.before.Pulls-- })
	}
	if err == nil && !p.proved {
		err = p.prove(ctx, h.name)
	}
	if arrived != nil && (err == nil || h.purpose == forPullAll) { // a tag that arrived before a failure stays, as in the daemon
		err = cmp.Or(err, p.claim(steady, h.before, *arrived))
	}
	settled := err == nil || refused
	if refused && p.facts.ContainerdStore() { // which sets the name before it unpacks the image, and leaves it if that fails
		settled = p.undo(steady, h.before) == nil
	}
	if !settled {
		p.abort(steady, h.before, entry, finish)
		return err
	}
	entry.Done()
	finish()
	return err
}

// abort undoes a pull, and then calls finish. A daemon whose call was cut off may still be about to
// set the name, so it undoes at once and again a moment later.
func (p *pull) abort(ctx context.Context, before *hostNames, entry *journal.Entry, finish func()) {
	const aftermath = time.Second
	_ = p.undo(ctx, before) // the second time meets any failure again
	time.AfterFunc(aftermath, func() {
		defer finish()
		defer entry.Abandon()
		if p.undo(ctx, before) == nil {
			entry.Done()
		}
	})
}

func (p *pull) beginEntry(before *hostNames) (*journal.Entry, error) {
	var saved hostNames
	p.holds.edit(func() {
		before.Pulls++
		saved = *before
		saved.Namespace = p.Namespace
		saved.Wanted = reference.FamiliarString(p.named)
		saved.Tags = maps.Clone(before.Tags)
	})
	return p.transfers.Begin(&saved)
}

// arrival is a plain name that the daemon has pulled, and the digest that the registry gave for it.
type arrival struct{ name, digest string }

// download returns what has arrived and is not yet claimed, even if it fails. A pull of every tag claims each as it comes.
func (p *pull) download(ctx context.Context, h *hold) (arrived *arrival, err error) {
	source := h.name
	repository := reference.FamiliarName(source)
	name := reference.FamiliarString(source)
	query := p.transfer.query(url.Values{"fromImage": {source.String()}})
	post := p.post(engine.Versioned(p.transfer.Version, "/images/create"), query, p.transfer.header())
	sent := false
	send := func(ctx context.Context) (*http.Response, error) {
		if sent && (h.purpose == forPullAll || arrived != nil) { // what arrived before it yielded gets a second event
			p.holds.edit(func() { h.before.Pulls++ })
		}
		sent = true
		return post(ctx)
	}
	err = p.follow(ctx, &p.downloads, p.owner(p.transfer), repository, send, p.out, func(m *progress.Message) error {
		if h.purpose == forPullAll && arrived != nil { // a line late, as the classic store sets a tag after it has told the digest
			if err := p.claim(context.WithoutCancel(ctx), h.before, *arrived); err != nil {
				return err
			}
			arrived = nil
		}
		digest, isDigest := strings.CutPrefix(m.Status, "Digest: ")
		switch {
		case strings.HasPrefix(m.Status, "Status: "):
			return nil
		case isDigest:
			arrived = &arrival{name, digest}
		case strings.HasPrefix(m.Status, "Pulling from "):
			if tagged, ok := p.named.(reference.Tagged); ok && m.ID != tagged.Tag() {
				m.ID = tagged.Tag()
				m.Raw = m.Line()
			} else if reference.IsNameOnly(source) {
				name = repository + ":" + m.ID
			}
		case m.ID != "":
			p.setProved() // the daemon speaks of layers only if it lacks the image, and then it must fetch the configuration
		}
		if !p.proved && m.ErrorDetail == nil {
			p.withheld = append(p.withheld, m.Raw)
			return nil
		}
		return p.out.relay(m)
	})
	if err == nil && arrived == nil && !reference.IsNameOnly(source) {
		err = engine.Errorf(http.StatusBadGateway, "the Docker daemon ended the pull of %s without a digest", name)
	}
	return arrived, err
}

// prove is for a digest that the daemon has answered from what it holds, perhaps for someone else.
func (p *pull) prove(ctx context.Context, pinned reference.Named) error {
	stored, _ := p.store(pinned) // fits, as the repository does
	own, err := p.inspect(ctx, stored)
	if err == nil && own.ID == "" {
		_, err = p.locate(ctx, pinned, p.transfer)
	}
	if err == nil {
		p.setProved()
	}
	return err
}

func (p *pull) setProved() {
	for _, line := range p.withheld {
		_ = p.out.add(line) // the next line meets any failure again
	}
	p.proved = true
	p.withheld = nil
}

// claim gives a pulled image its stored names, and the host its plain ones back. Until the first
// of them, the image can vanish during any call.
func (p *pull) claim(ctx context.Context, before *hostNames, a arrival) (err error) {
	defer func() {
		if engine.IsNotFound(err) {
			err = errVanished
		}
	}()
	repository := before.repository()
	unlock, err := p.lockRepository(ctx, repository)
	if err != nil {
		return err
	}
	defer unlock()
	image, err := p.findArrival(ctx, before, a)
	if err != nil {
		return err
	}
	before.pulled[a.digest] = image.ID
	p.got = image
	plainTags := slices.DeleteFunc(image.tags(), func(tag string) bool { return !before.covers(tag) })
	if err := p.newCreation(p.request, before.Untagged).admit(ctx, image, plainTags); err != nil {
		return err
	}
	wanted := reference.FamiliarString(p.named)
	if reference.IsNameOnly(p.named) {
		wanted = a.name
	}
	for _, name := range slices.Compact([]string{wanted, repository + "@" + a.digest}) {
		stored, err := p.Stored(name)
		if err != nil {
			return err
		}
		changed, err := p.name(ctx, image, stored)
		p.changed = p.changed || changed && name == wanted
		if err != nil {
			return err
		}
	}
	return p.restore(ctx, before, image)
}

// findArrival trusts no plain tag by itself, as the host may have put it on an image of its own since.
func (p *pull) findArrival(ctx context.Context, before *hostNames, a arrival) (record, error) {
	if p.facts.ContainerdStore() {
		return p.mustInspect(ctx, a.digest)
	}
	pinned := before.repository() + "@" + a.digest
	image, err := p.inspect(ctx, a.name)
	if err != nil || slices.Contains(image.RepoDigests, pinned) && before.pulled[a.digest] == "" {
		return image, err
	}
	if id := before.pulled[a.digest]; id != "" { // a pull of the same name has restored the host's already
		return p.mustInspect(ctx, id)
	}
	// A digest names one platform only, so if the host has it for another, this image did not get it.
	if image.ID != "" && slices.Contains(before.Digests, pinned) && p.isMoved(ctx, before, a.name, image.ID) {
		return image, nil
	}
	return record{}, errVanished
}

func (p *pull) mustInspect(ctx context.Context, id string) (record, error) {
	image, err := p.inspect(ctx, id)
	if err == nil && image.ID == "" {
		err = errVanished
	}
	return image, err
}

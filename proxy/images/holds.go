package images

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/distribution/reference"

	"dockgate/engine"
)

// maxWait bounds every wait for another request. It ends in an error that says what was waited for.
const maxWait = 30 * time.Second

// purpose is why a request holds a plain name. Its text completes "another request ...".
type purpose string

const (
	forUse     purpose = "is using the host's"
	forPull    purpose = "is pulling"
	forPullAll purpose = "is pulling every tag of"
	forPush    purpose = "is pushing"
)

// hold is one request's claim on a plain name: a tag, a name with a digest, or a repository for all its tags.
type hold struct {
	name    reference.Named
	purpose purpose
	// platform keeps pulls of one tag apart that would yield different images.
	platform string
	// pushed is the ID of the image that a push sends.
	pushed string
	// before is set once a pull or push has read the host's names. The pulls of one name share it.
	before *hostNames

	released chan struct{}
	ended    time.Time
}

// covers reports whether the hold is for that short name, which is in its repository.
func (h *hold) covers(name string) bool {
	return reference.FamiliarString(h.name) == name || reference.IsNameOnly(h.name) && isTag(name)
}

// excludes reports whether two holds in one repository must wait for each other.
func (h *hold) excludes(other *hold) bool {
	overlap := h.covers(reference.FamiliarString(other.name)) || other.covers(reference.FamiliarString(h.name))
	switch {
	case !overlap:
		return false
	case h.purpose == forPush || other.purpose == forPush:
		return true // the tag names an image of a namespace's choice
	case h.purpose == forUse || other.purpose == forUse:
		return false // a pull shows only what the registry has under that name
	}
	return h.purpose == forPullAll || other.purpose == forPullAll || h.platform != other.platform
}

// holds is the table of claims on plain names. The zero value is ready to use.
type holds struct {
	mu sync.Mutex
	// byRepository keeps the hold of a pull or push for a while after its end, for [holds.isTemporary].
	byRepository map[string][]*hold
}

// tryAcquire adds h to the table, or returns the hold that is in its way.
func (t *holds) tryAcquire(h *hold) (obstacle *hold) {
	t.mu.Lock()
	defer t.mu.Unlock()
	repository := reference.FamiliarName(h.name)
	for _, other := range t.byRepository[repository] {
		if other.ended.IsZero() && h.excludes(other) {
			return other
		}
	}
	if t.byRepository == nil {
		t.byRepository = map[string][]*hold{}
	}
	h.released = make(chan struct{})
	t.byRepository[repository] = append(t.byRepository[repository], h)
	return nil
}

// acquire waits for at most maxWait. It calls announce, if set, as the wait begins.
func (t *holds) acquire(ctx context.Context, h *hold, announce func(status string)) error {
	var timeout <-chan time.Time
	for {
		obstacle := t.tryAcquire(h)
		if obstacle == nil {
			return nil
		}
		reason := fmt.Sprintf("another request %s %s", obstacle.purpose, reference.FamiliarString(obstacle.name))
		if timeout == nil {
			timeout = time.After(maxWait)
			if announce != nil {
				announce(fmt.Sprintf("Waiting up to %v: %s", maxWait, reason))
			}
		}
		select {
		case <-obstacle.released:
		case <-timeout:
			return waitedTooLong(reason)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func waitedTooLong(reason string) error {
	return engine.Errorf(http.StatusConflict, "conflict: %s, and has not finished within %v; try again later", reason, maxWait)
}

func (t *holds) release(h *hold) {
	const longestReply = time.Minute // from the daemon's reading of its names to the gateway's mapping of them
	t.mu.Lock()
	defer t.mu.Unlock()
	h.ended = time.Now()
	close(h.released)
	if h.before == nil {
		t.remove(h)
		return
	}
	time.AfterFunc(longestReply, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.remove(h)
	})
}

func (t *holds) remove(h *hold) {
	repository := reference.FamiliarName(h.name)
	t.byRepository[repository] = slices.DeleteFunc(t.byRepository[repository], func(other *hold) bool { return other == h })
	if len(t.byRepository[repository]) == 0 {
		delete(t.byRepository, repository)
	}
}

// underWay returns the host's names as each pull or push that is under way in a repository found them.
func (t *holds) underWay(repository string) (found []*hostNames) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.byRepository[repository] {
		if h.before != nil && h.ended.IsZero() {
			found = append(found, h.before)
		}
	}
	return found
}

// edit runs a change to what [holds.isTemporary] reads.
func (t *holds) edit(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

// hostsImage returns the ID of the host's image under the tag that h holds, or "".
func (t *holds) hostsImage(h *hold) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return h.before.Tags[h.before.Name]
}

// isTemporary reports whether a plain tag, read from the daemon after readAfter, may be on the
// image with that ID only because of a namespace's pull or push.
func (t *holds) isTemporary(tag, id string, readAfter time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.byRepository[repositoryOf(tag)], func(h *hold) bool {
		recent := h.ended.IsZero() || h.ended.After(readAfter)
		return h.before != nil && recent && h.covers(tag) && h.before.Tags[tag] != id
	})
}

// Use waits until no push has taken the host's tag, and keeps pushes from it until ctx ends. A name
// without a tag stands for all its tags. So a request that passes the gateway never gets, moves or
// pushes an image that has the tag only for a namespace's push.
func (s *Store) Use(ctx context.Context, name string) error {
	named, invalid := Parse(name)
	if invalid != nil {
		return nil //nolint:nilerr // It is an ID or a stored name, or the daemon refuses it.
	}
	h := &hold{name: named, purpose: forUse}
	if err := s.holds.acquire(ctx, h, nil); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { s.holds.release(h) })
	return nil
}

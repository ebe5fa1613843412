package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/versions"

	"dockgate/engine"
	"dockgate/proxy/progress"
)

// The daemon has a few slots for layers, three to download and five to upload by default, and gives
// them out in order of arrival. The API cannot reserve one or take one back. So when a transfer waits
// behind another user's, the gateway cancels that one's call and makes it again afterwards.

const (
	// patience is how long a transfer waits for a slot before a slow one yields to it.
	patience = 2 * time.Second
	// A transfer is slow while it takes longer than patience to move this many bytes.
	steadyBytes = 512 << 10
	// maxPatience is the longest wait behind a transfer that is not slow.
	maxPatience = 2 * time.Minute
	// maxPause is how long a transfer that has yielded waits for the other to end, before it queues again.
	maxPause = 5 * time.Second
)

var (
	errYielded = errors.New("the transfer has yielded to another user's")
	// The daemon does not give up a slot while it waits for a registry to begin its answer.
	errSlotsHeld = waitedTooLong("another user's transfer with a stalled registry holds the daemon's slots for layers")
)

// slots follows the transfers in one direction.
type slots struct {
	name string
	// joinsLayers says that the daemon transfers a layer once for all who want it, whatever their registries.
	joinsLayers bool

	mu        sync.Mutex
	attempts  map[*attempt]bool
	lastYield time.Time
}

// attempt is one call to the daemon for a pull or push. Its slots' mutex guards it.
type attempt struct {
	user, repository string
	// yields is how often this transfer has yielded. Each time makes it four times as patient, and as
	// hard to interrupt if it is not slow. So two that take turns both finish.
	yields int
	// silentQueue is true for the containerd store, which does not report that it waits for a slot.
	silentQueue bool
	announce    func(status string)
	cancel      context.CancelCauseFunc
	ended       chan struct{}

	began, lastMoved time.Time
	lastSteady       time.Time // when it last completed steadyBytes
	bytes            int64     // since then
	layers           map[string]layer
	announced        bool
	yieldedTo        *attempt
	clearedAt        time.Time // when those ahead of it last yielded to it
}

// layer is what the progress has said of one that is not finished.
type layer struct {
	queued, moving bool
	offset         int64
}

// follow makes a call whose reply is the progress of a pull or push, and reads that to its end.
// If it yields to another user, it makes the call again, and each sees the progress start over.
func (s *Store) follow(
	ctx context.Context, q *slots, user, repository string, send engine.Send, out *backlog, each func(*progress.Message) error,
) error {
	facts, err := s.Lookups.Defaults(ctx)
	// The containerd store has slots only from Engine 29.
	shared := err == nil && (!facts.ContainerdStore() || !versions.LessThan(facts.ServerVersion, "29"))
	for yields := 0; ; yields++ {
		a := &attempt{user: user, repository: repository, yields: yields, silentQueue: facts.ContainerdStore(), announce: out.announce}
		err := q.run(ctx, a, shared, send, each)
		if !errors.Is(err, errYielded) {
			return err
		}
		if a.yieldedTo == nil {
			continue
		}
		out.announce(fmt.Sprintf("Paused: another user's transfer needs the daemon's %s slots. This one starts again after it", q.name))
		select {
		case <-a.yieldedTo.ended:
		case <-time.After(maxPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (q *slots) run(ctx context.Context, a *attempt, shared bool, send engine.Send, each func(*progress.Message) error) error {
	ctx, a.cancel = context.WithCancelCause(ctx)
	defer a.cancel(nil)
	if shared {
		defer q.enter(a)()
	}
	reply, err := accepted(send(ctx)) //nolint:bodyclose // Each closes it.
	if err == nil {
		err = progress.Each(reply, func(m *progress.Message) error {
			if shared {
				q.observe(a, m)
			}
			return each(m)
		})
	}
	if cause := context.Cause(ctx); err != nil && (errors.Is(cause, errYielded) || errors.Is(cause, errSlotsHeld)) {
		return cause
	}
	return err
}

// enter has a checked a few times a second, until leave is called.
func (q *slots) enter(a *attempt) (leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	a.began = now
	a.lastMoved = now
	a.lastSteady = now
	a.ended = make(chan struct{})
	if q.attempts == nil {
		q.attempts = map[*attempt]bool{}
	}
	q.attempts[a] = true
	go func() {
		for tick := time.Tick(patience / 8); ; {
			select {
			case <-tick:
				q.check(a)
			case <-a.ended:
				return
			}
		}
	}()
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.attempts, a)
		close(a.ended)
	}
}

// observe takes one line of an attempt's progress.
func (q *slots) observe(a *attempt, m *progress.Message) {
	if m.ID == "" || strings.HasPrefix(m.Status, "Pulling from ") {
		return
	}
	var line struct{ ProgressDetail struct{ Current int64 } }
	_ = json.Unmarshal(m.Raw, &line) // without a count, nothing has moved
	q.mu.Lock()
	defer q.mu.Unlock()
	if a.layers == nil {
		a.layers = map[string]layer{}
	}
	offset := line.ProgressDetail.Current
	switch verb, _, _ := strings.Cut(m.Status, " "); {
	case verb == "Waiting":
		a.layers[m.ID] = layer{queued: true}
	case verb == "Pulling" || verb == "Preparing" || verb == "Pushing" && offset == 0:
		a.layers[m.ID] = layer{queued: a.silentQueue}
	case verb == "Downloading" || verb == "Pushing" || verb == "Retrying":
		a.bytes += max(offset-a.layers[m.ID].offset, 0)
		if a.bytes >= steadyBytes {
			a.bytes = 0
			a.lastSteady = time.Now()
		}
		a.layers[m.ID] = layer{moving: true, offset: offset}
	default:
		delete(a.layers, m.ID)
		a.lastMoved = time.Now()
	}
}

func (a *attempt) slow() bool { return time.Since(a.lastSteady) > patience }

// needsSlots reports whether the attempt holds a slot or is queued for one. The containerd store
// needs one for the manifest too, before it names any layer.
func (a *attempt) needsSlots() bool { return len(a.layers) > 0 || a.silentQueue && a.layers == nil }

// firstInLine reports whether others have yielded to the attempt, and it has not had a slot since.
func (a *attempt) firstInLine() bool { return a.clearedAt.After(a.lastMoved) }

func (a *attempt) moving() bool {
	for _, l := range a.layers {
		if l.moving {
			return true
		}
	}
	return false
}

// waits reports whether all that a has left to do depends on the attempts ahead of it. joined says
// that this includes a layer that a slow one fetches from elsewhere: the daemon fetches each only once.
func (a *attempt) waits(ahead []*attempt, joinsLayers bool) (waits, joined bool) {
	waits = a.silentQueue && a.layers == nil
	for id, l := range a.layers {
		shared := false
		for _, other := range ahead {
			_, has := other.layers[id]
			shared = shared || joinsLayers && has && other.repository != a.repository && other.slow()
		}
		if l.moving && !shared {
			return false, false
		}
		waits = waits || l.queued || shared
		joined = joined || shared
	}
	return waits, joined
}

// check makes the attempts ahead of a yield, once a has waited long enough for them.
func (q *slots) check(a *attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.attempts[a] {
		return
	}
	var ahead []*attempt
	for other := range q.attempts {
		if other.user != a.user && other.began.Before(a.lastMoved) && other.needsSlots() && !other.firstInLine() {
			ahead = append(ahead, other)
		}
	}
	waits, joined := a.waits(ahead, q.joinsLayers)
	if !waits {
		a.lastMoved = time.Now()
		return
	}
	if a.firstInLine() && len(ahead) == 0 && time.Since(a.clearedAt) > maxWait {
		a.cancel(errSlotsHeld)
	}
	waited := time.Since(a.lastMoved)
	if len(ahead) == 0 || waited < patience/2 {
		return
	}
	if !a.announced {
		a.announced = true
		a.announce(fmt.Sprintf("Waiting: other users' transfers hold the daemon's %s slots", q.name))
	}
	// Those that got the slots of the last to yield need time to show it.
	if waited < scaled(a.yields) || time.Since(q.lastYield) < patience {
		return
	}
	// One that is not slow is waited for as long as it had run, as a new start would cost that much.
	keepsSlots := func(other *attempt) bool {
		return !other.slow() && waited < min(max(a.lastMoved.Sub(other.began), scaled(other.yields)), maxPatience)
	}
	queueMoves := false
	for _, other := range ahead {
		queueMoves = queueMoves || keepsSlots(other)
	}
	for _, other := range ahead {
		// One that is queued too would take the free slots, unless the queue moves anyway.
		if keepsSlots(other) || queueMoves && !other.moving() {
			continue
		}
		other.yieldedTo = a
		q.lastYield = time.Now()
		a.clearedAt = q.lastYield
		other.cancel(errYielded)
		delete(q.attempts, other)
		if joined {
			a.cancel(errYielded) // the daemon goes on with a layer for as long as any pull wants it
		}
	}
}

// scaled is the patience of a transfer that has yielded so many times.
func scaled(yields int) time.Duration { return patience << (2 * min(yields, 8)) }

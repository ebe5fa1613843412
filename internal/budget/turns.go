package budget

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

// Lane is a kind of work that takes turns. Each user has a queue of their own for each.
//
// A user may have many turns at once. One who has kept a lane busy for longer than its allowance
// gets only a few, for as long as others use the gateway too. So a burst runs in parallel, and a
// flood waits behind itself.
type Lane int

// The lanes.
const (
	// Checks is the gateway's own work: on a request before it is forwarded, and on a long list.
	Checks Lane = iota
	// Reads and Writes are calls to the daemon, until the header of the reply.
	Reads
	Writes
	// Transfers are the replies that flow as fast as the daemon can write them, a slice of time each.
	Transfers

	lanes = iota
)

// laneLimits are the numbers of one lane.
type laneLimits struct {
	name string
	// wide is how many turns a user has at once, and narrow how many once the allowance is used up.
	wide, narrow int
	// allowance is how long a user can keep the lane busy without a break.
	allowance time.Duration
	// free is the length up to which a turn is not counted against the allowance.
	free time.Duration
	// least is what any turn counts as, so that very many short ones use the allowance up sooner.
	least time.Duration
}

// limitsOf takes the gateway's cores as a guess at the daemon's.
var limitsOf = func(cores int) [lanes]laneLimits {
	return [lanes]laneLimits{
		Checks: {name: "the gateway's checks", wide: max(32, cores), narrow: max(1, cores/2), allowance: time.Second / 2},
		Reads:  {name: "the daemon", wide: max(4, cores), narrow: max(1, cores/4), allowance: time.Second / 2, free: 5 * time.Millisecond},
		Writes: {
			name: "the daemon", wide: max(32, 2*cores), narrow: max(2, cores/2), allowance: 10 * time.Second, least: 10 * time.Millisecond,
		},
		Transfers: {name: "the daemon's output", wide: max(8, cores), narrow: max(1, cores/4), allowance: time.Second / 2},
	}
}(runtime.NumCPU())

const (
	// ShortTurn is how long the turn of work that [Work.Waits] keeps others out.
	ShortTurn = 25 * time.Millisecond
	// longTurn is the same for other work, so that a call that hangs does not stop its user. It doubles
	// with each call that has outlasted it, so that slow calls cannot pile up either.
	longTurn     = 500 * time.Millisecond
	maxDoublings = 5
	// sharedFor is how long the gateway counts as shared after calls of two users.
	sharedFor = 10 * time.Minute
)

// Work is what a turn is taken for.
type Work interface {
	// Waits reports whether the work is likely to be waiting, and not computing, if it takes long.
	// It is asked only about work that does.
	Waits() bool
}

// Brief is work that is either short or waiting.
type Brief struct{}

// Waits implements [Work].
func (Brief) Waits() bool { return true }

// Turn is a place in a lane. The zero value holds none.
type Turn struct {
	queue *queue
	id    uint64
}

// TakeTurn waits for a place in one of the user's lanes. The oldest request goes first, as it may hold
// what others wait for. After [Pool.Queue] it gives an [*Error], unless ctx can never end: such work
// finishes or undoes something, and must not be refused.
func (l *Ledger) TakeTurn(ctx context.Context, lane Lane, work Work) (Turn, error) {
	if l == nil || l.account == nil {
		return Turn{}, nil
	}
	now := clock()
	l.account.pool.notice(l.account, now)
	q := &l.account.queues[lane]
	q.mu.Lock()
	if len(q.waiting) == 0 && q.untilRoom(now) == 0 {
		defer q.mu.Unlock()
		return q.start(now, work), nil
	}
	w := &waiter{since: l.opened, wake: make(chan struct{}, 1)}
	if lane == Transfers { // they come back for turn after turn, so the oldest would never let go
		w.since = now
	}
	place := len(q.waiting)
	for place > 0 && q.waiting[place-1].since > w.since {
		place--
	}
	q.waiting = slices.Insert(q.waiting, place, w)
	q.mu.Unlock()
	return q.await(ctx, w, work)
}

// End gives the place to the next. It may be called more than once.
func (t Turn) End() {
	q := t.queue
	if q == nil {
		return
	}
	now := clock()
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.running, func(r running) bool { return r.id == t.id })
	if i >= 0 {
		q.finish(i, now)
		q.wakeFirst()
	}
}

var started = time.Now()

// clock is cheaper than [time.Now], as it reads only the monotonic clock.
func clock() time.Duration { return time.Since(started) }

// notice keeps track of whether more than one user is at work.
func (p *Pool) notice(a *Account, now time.Duration) {
	if p.lastUser.Load() != a && p.lastUser.Swap(a) != nil {
		p.sharedUntil.Store(int64(now + sharedFor))
	}
}

// queue is one user's part of a lane.
type queue struct {
	*laneLimits
	account *Account

	mu      sync.Mutex
	running []running
	waiting []*waiter
	lastID  uint64
	// repaid is when the time that the user has taken will be forgotten. That takes twice as long as it lasted.
	repaid time.Duration
}

type running struct {
	id         uint64
	start, end time.Duration // from the end on, it keeps nobody out
	work       Work          // nil once it is known to compute
}

type waiter struct {
	since time.Duration
	wake  chan struct{}
}

func (q *queue) width(now time.Duration) int {
	if q.repaid-now > q.allowance && int64(now) < q.account.pool.sharedUntil.Load() {
		return q.narrow
	}
	return q.wide
}

// untilRoom is 0 if another turn may start, and else the time after which to look again.
func (q *queue) untilRoom(now time.Duration) time.Duration {
	if len(q.running) < q.width(now) {
		return 0
	}
	active := 0
	next := longTurn
	for i := len(q.running) - 1; i >= 0; i-- {
		r := &q.running[i]
		if r.work != nil && now-r.start >= ShortTurn {
			if r.work.Waits() {
				q.finish(i, now)
				continue
			}
			r.work = nil
		}
		switch {
		case r.work != nil:
			active++
			next = min(next, r.start+ShortTurn-now)
		case now < r.end:
			active++
			next = min(next, r.end-now)
		}
	}
	if active < q.width(now) {
		return 0
	}
	return next
}

func (q *queue) start(now time.Duration, work Work) Turn {
	overdue := 0
	for _, r := range q.running {
		if r.work == nil && now >= r.end {
			overdue++
		}
	}
	q.lastID++
	q.running = append(q.running, running{id: q.lastID, start: now, end: now + longTurn<<min(overdue, maxDoublings), work: work})
	return Turn{q, q.lastID}
}

// finish counts a turn's time against the allowance. Turns that overlap share that time.
func (q *queue) finish(i int, now time.Duration) {
	r := q.running[i]
	took := now - r.start
	if took > ShortTurn && r.work != nil && r.work.Waits() {
		took = ShortTurn
	}
	if took >= q.free {
		counted := max(took/time.Duration(len(q.running)), q.least)
		q.repaid = min(max(q.repaid, now)+2*counted, now+4*q.allowance)
	}
	q.running = slices.Delete(q.running, i, i+1)
}

func (q *queue) wakeFirst() {
	if len(q.waiting) == 0 {
		return
	}
	select {
	case q.waiting[0].wake <- struct{}{}:
	default:
	}
}

// await returns once w has left the queue. Only the first in the queue watches the clock.
func (q *queue) await(ctx context.Context, w *waiter, work Work) (Turn, error) {
	var tooLong <-chan time.Time
	if ctx.Done() != nil {
		tooLong = time.After(q.account.pool.Queue)
	}
	defer q.leave(w)
	for {
		var lookAgain <-chan time.Time
		q.mu.Lock()
		if q.waiting[0] == w {
			now := clock()
			delay := q.untilRoom(now)
			if delay == 0 {
				defer q.mu.Unlock()
				return q.start(now, work), nil
			}
			lookAgain = time.After(delay)
		}
		q.mu.Unlock()
		select {
		case <-w.wake:
		case <-lookAgain:
		case <-ctx.Done():
			return Turn{}, ctx.Err()
		case <-tooLong:
			return Turn{}, refusal("too many requests: this one waited %v for %s, behind other requests of User %q; send fewer at once",
				q.account.pool.Queue, q.name, q.account.user)
		}
	}
}

func (q *queue) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, w)
	q.waiting = slices.Delete(q.waiting, i, i+1)
	q.wakeFirst()
}

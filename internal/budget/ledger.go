package budget

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Ledger lists what one request or connection holds, so that all of it is returned at its end.
// It is safe for concurrent use. A ledger that is nil, not yet open or closed allows everything and
// counts nothing: that is the gateway's own work.
type Ledger struct {
	account *Account
	opened  time.Duration // by clock
	kept    atomic.Int64

	mu     sync.Mutex
	held   [resources]int64
	spare  int64
	closed bool
}

// Open makes the ledger count against account. It is called once, before the ledger is shared.
func (l *Ledger) Open(account *Account) {
	l.account = account
	l.opened = clock()
}

// Close returns everything that the ledger still holds.
func (l *Ledger) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = true
	for r, n := range l.held {
		if n != 0 {
			l.account.add(Resource(r), -n)
		}
	}
	if l.spare != 0 {
		l.account.spare.Add(-l.spare)
	}
}

// User is the owner of the ledger, or "" for the gateway itself.
func (l *Ledger) User() string {
	if l == nil || l.account == nil {
		return ""
	}
	return l.account.user
}

type ledgerKey struct{}

// NewContext makes l the ledger of the work that is done under the result.
func NewContext(ctx context.Context, l *Ledger) context.Context {
	return context.WithValue(ctx, ledgerKey{}, l)
}

// FromContext returns the ledger of ctx, or nil.
func FromContext(ctx context.Context) *Ledger {
	l, _ := ctx.Value(ledgerKey{}).(*Ledger)
	return l
}

// spareShare is the fraction of the pool that one user may hold as spare memory.
const spareShare = 16

// CanSpare reports whether there are n bytes of memory for something that can do without, such as
// a larger buffer. Whoever then keeps them for longer than a moment calls [Ledger.AddSpare].
func (l *Ledger) CanSpare(n int64) bool {
	if l == nil || l.account == nil {
		return true
	}
	a := l.account
	return a.spare.Load()+n <= a.pool.Memory/spareShare && a.Used(Memory)+n <= a.pool.Memory-a.pool.used[Memory].Load()-n
}

// AddSpare counts n bytes of spare memory, or returns them if n is negative.
func (l *Ledger) AddSpare(n int64) {
	if l == nil || l.account == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.spare += n
		l.held[Memory] += n
		l.account.spare.Add(n)
		l.account.add(Memory, n)
	}
}

// Keep reserves memory until the request ends, for values whose end the caller cannot see, such as
// a decoded list. Only the largest n of a request counts, so a long one may call it again and again.
func Keep(ctx context.Context, n int64, purpose string) error {
	l := FromContext(ctx)
	if l == nil {
		return nil
	}
	more := n - l.kept.Load()
	if more <= 0 {
		return nil
	}
	if _, err := Reserve(ctx, Memory, more, purpose); err != nil {
		return err
	}
	l.kept.Add(more)
	return nil
}

func (l *Ledger) take(r Resource, n int64, canWait bool) bool {
	if l == nil || l.account == nil {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return true
	}
	var leave int64
	if canWait {
		leave = l.account.pool.headroom(r)
	}
	if !l.account.take(r, n, leave) {
		return false
	}
	l.held[r] += n
	return true
}

func (l *Ledger) give(r Resource, n int64) {
	if l == nil || l.account == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.held[r] -= n
		l.account.add(r, -n)
	}
}

func (l *Ledger) holds(r Resource) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[r]
}

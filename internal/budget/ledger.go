package budget

import (
	"context"
	"sync"
)

// Ledger lists what one request or connection holds, so that all of it is returned at its end.
// It is safe for concurrent use. A ledger that is nil, not yet open or closed allows everything and
// counts nothing: that is the gateway's own work.
type Ledger struct {
	account *Account

	mu     sync.Mutex
	held   [resources]int64
	closed bool
}

// Open makes the ledger count against account. It is called once, before the ledger is shared.
func (l *Ledger) Open(account *Account) { l.account = account }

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
			l.account.give(Resource(r), n)
		}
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

// spareMargin keeps memory that only makes things faster to a fraction of the user's share.
const spareMargin = 8

// TakeSpare takes n bytes of memory for something that can do without, such as a larger buffer.
// It never waits, and fails long before the user's other work would.
func (l *Ledger) TakeSpare(n int64) bool { return l.take(Memory, n, spareMargin) }

// ReturnSpare undoes [Ledger.TakeSpare].
func (l *Ledger) ReturnSpare(n int64) { l.give(Memory, n) }

func (l *Ledger) take(r Resource, n, margin int64) bool {
	if l == nil || l.account == nil {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return true
	}
	if !l.account.take(r, n, margin) {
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
		l.account.give(r, n)
	}
}

func (l *Ledger) holds(r Resource) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[r]
}

// Package budget gives every cost an owner: the memory and the spool space that a request takes,
// and its time in the daemon.
//
// A [Pool] is the budget of all users, an [Account] is one user's part of it, and a [Ledger] lists
// what one request or connection holds. Code that works for a request finds the ledger in its context.
//
// One rule shares out memory and spool space: a user may hold no more than is left free. So one
// user gets at most half, the next at most half of the rest, and there is always room for a small request.
package budget

import (
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Resource is something that is reserved in bytes.
type Resource int

// The resources.
const (
	// Memory is that of the gateway and its child processes.
	Memory Resource = iota
	// Spool is the space in the temporary folder.
	Spool

	resources = iota
)

func (r Resource) String() string { return [...]string{"memory", "spool space"}[r] }

// Pool is the budget of all users. Set its fields before the first use.
type Pool struct {
	// Memory is how many bytes all requests and connections may hold together.
	Memory int64
	// Wait is how long a reservation waits for room.
	Wait time.Duration
	// Queue is how long work waits for a turn.
	Queue time.Duration

	used     [resources]atomic.Int64
	accounts sync.Map

	lastUser    atomic.Pointer[Account]
	sharedUntil atomic.Int64 // by clock
}

// Account is what one user holds.
type Account struct {
	user string
	pool *Pool
	used [resources]atomic.Int64
	// waiting is held by the one reservation that watches for room. The user's others queue behind it.
	waiting [resources]chan struct{}
	spare   atomic.Int64 // the part of the memory that only makes things faster
	queues  [lanes]queue
}

// Account returns the account of a user. It is kept for good, so clients must not be able to make a name up.
func (p *Pool) Account(user string) *Account {
	found, known := p.accounts.Load(user)
	if !known {
		account := &Account{user: user, pool: p}
		for r := range account.waiting {
			account.waiting[r] = make(chan struct{}, 1)
		}
		for lane := range account.queues {
			account.queues[lane] = queue{laneLimits: &limitsOf[lane], account: account}
		}
		found, _ = p.accounts.LoadOrStore(user, account)
	}
	return found.(*Account)
}

// Used is how many bytes the user holds.
func (a *Account) Used(r Resource) int64 { return a.used[r].Load() }

// size is how much there is for all users. For the spool, that follows the free space of its file system.
func (p *Pool) size(r Resource) int64 {
	if r == Memory {
		return p.Memory
	}
	free, known := freeSpace(os.TempDir())
	if !known {
		return math.MaxInt64 // creating the file reports what is wrong with the folder
	}
	return free + p.used[r].Load()
}

// headroom is what a reservation that can wait leaves of a user's share, for those that cannot. So a
// user whose large requests are queueing can still open a connection.
func (p *Pool) headroom(r Resource) int64 {
	if r != Memory {
		return 0
	}
	return p.Memory / 128
}

// take adds n bytes to the account if at least as much as the user then holds stays free, and would with leave bytes more.
func (a *Account) take(r Resource, n, leave int64) bool {
	size := a.pool.size(r)
	held := a.used[r].Add(n)
	free := size - a.pool.used[r].Add(n)
	if held+leave > free-leave {
		a.add(r, -n)
		return false
	}
	return true
}

func (a *Account) add(r Resource, n int64) {
	a.used[r].Add(n)
	a.pool.used[r].Add(n)
}

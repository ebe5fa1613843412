// Package keylock is a lock for each key, which the calls of one party hold together.
package keylock

import (
	"context"
	"sync"
	"time"
)

// Table holds the turns that are under way, and nothing else. The zero value is ready to use.
type Table struct {
	mu    sync.Mutex
	byKey map[string]*Turn
}

// Alone is the party of a call that shares its turn with nobody.
const Alone = ""

// Turn is one party's hold on a key. Each call that got it calls Leave once.
type Turn struct {
	// Began is when the party's first call got it.
	Began time.Time

	table      *Table
	key, party string
	calls      int
	over       chan struct{}
}

// Take waits until key is free or the party's. A call that waits holds nobody up, so one that has a
// turn can always take it again.
func (t *Table) Take(ctx context.Context, key, party string) (*Turn, error) {
	for {
		turn, joined := t.Try(key, party)
		if joined {
			return turn, nil
		}
		select {
		case <-turn.over:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Try is [Table.Take] without the wait. If it reports false, the turn is another's.
func (t *Table) Try(key, party string) (turn *Turn, joined bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]*Turn{}
	}
	if turn = t.byKey[key]; turn == nil {
		turn = &Turn{Began: time.Now(), table: t, key: key, party: party, over: make(chan struct{})}
		t.byKey[key] = turn
	} else if party == Alone || party != turn.party {
		return turn, false
	}
	turn.calls++
	return turn, true
}

// Leave ends the turn if no other call shares it.
func (t *Turn) Leave() {
	t.table.mu.Lock()
	defer t.table.mu.Unlock()
	if t.calls--; t.calls == 0 {
		close(t.over)
		delete(t.table.byKey, t.key)
	}
}

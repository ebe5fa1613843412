// Package keylock is a lock for each key. The calls of one group hold it together.
package keylock

import (
	"context"
	"sync"
	"time"
)

// Table holds the locks that are held, and nothing else. The zero value is ready to use.
type Table struct {
	mu    sync.Mutex
	byKey map[string]*Lock
}

// Exclusive is the group of a call that shares the lock with nobody.
const Exclusive = ""

// Lock is one group's hold on a key. Each call that acquired it calls Release once.
type Lock struct {
	// Began is when the group's first call acquired it.
	Began time.Time

	table      *Table
	key, group string
	calls      int
	over       chan struct{}
}

// Acquire waits until key is free or held by group. A call that waits holds nobody up, so a group
// that holds the lock can always acquire it again.
func (t *Table) Acquire(ctx context.Context, key, group string) (*Lock, error) {
	for {
		lock, joined := t.TryAcquire(key, group)
		if joined {
			return lock, nil
		}
		select {
		case <-lock.over:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// TryAcquire is [Table.Acquire] without the wait. If it reports false, the lock is another group's.
func (t *Table) TryAcquire(key, group string) (lock *Lock, joined bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]*Lock{}
	}
	if lock = t.byKey[key]; lock == nil {
		lock = &Lock{Began: time.Now(), table: t, key: key, group: group, over: make(chan struct{})}
		t.byKey[key] = lock
	} else if group == Exclusive || group != lock.group {
		return lock, false
	}
	lock.calls++
	return lock, true
}

// Release frees the key if no other call shares it.
func (t *Lock) Release() {
	t.table.mu.Lock()
	defer t.table.mu.Unlock()
	if t.calls--; t.calls == 0 {
		close(t.over)
		delete(t.table.byKey, t.key)
	}
}

package buildkit

import (
	"context"
	"sync"
	"time"
)

// maxLookup is how long one user can keep the others from asking a registry about an image.
const maxLookup = time.Minute

// lookups has users take turns at asking about an image. BuildKit gives one answer to all who ask
// at the same moment, and gets it with the credentials of the first.
type lookups struct {
	mu     sync.Mutex
	byName map[string]*turn
}

// turn is shared by the calls of one user.
type turn struct {
	user     owner
	calls    int
	deadline time.Time
	over     chan struct{}
}

// enter waits until no other user asks about name. The call must use the context that it returns.
func (l *lookups) enter(ctx context.Context, name string, user owner) (during context.Context, leave func(), err error) {
	for {
		current := l.join(name, user)
		if current.user == user {
			during, cancel := context.WithDeadline(ctx, current.deadline)
			return during, func() { cancel(); l.leave(name, current) }, nil
		}
		select {
		case <-current.over:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// join returns the turn that is under way, and counts the call if that is the user's.
func (l *lookups) join(name string, user owner) *turn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]*turn{}
	}
	current := l.byName[name]
	if current == nil {
		current = &turn{user: user, deadline: time.Now().Add(maxLookup), over: make(chan struct{})}
		l.byName[name] = current
	}
	if current.user == user {
		current.calls++
	}
	return current
}

func (l *lookups) leave(name string, t *turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.calls--; t.calls == 0 {
		close(t.over)
		delete(l.byName, name)
	}
}

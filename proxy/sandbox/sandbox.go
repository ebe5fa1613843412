// Package sandbox keeps the throwaway namespaces of jobs. A sandbox is named OUTER.ID, and its objects
// are stored as those of a namespace with that name. Rights, policies and the quota are its parent
// namespace's. It lasts while its client holds it, or while the container that asked for it exists.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

const (
	// MaxPerUser bounds the sandboxes of one user, with those that are still being removed.
	MaxPerUser = 256
	// maxDepth bounds sandboxes inside each other, as each level makes stored names longer.
	maxDepth = 3

	// grace is how long a sandbox waits for its client to hold it again. firstGrace is that time after
	// it was opened, or the gateway started.
	grace      = 10 * time.Second
	firstGrace = 15 * time.Second
	// createTime is how long one that is for a container waits for that container to be made.
	createTime = 10 * time.Minute
)

// Traces says what a sandbox's requests may have left on the daemon.
type Traces struct{ Objects, Builds bool }

// Manager holds the sandboxes of one gateway. Set the exported fields, call [Manager.Load], and run [Manager.Tend].
type Manager struct {
	// Dir holds a record for each.
	Dir     string
	Lookups *daemon.Client
	// Clear removes all that a sandbox holds, and calls vacated once what is left cannot get in the next
	// job's way. It is called again after a failure.
	Clear func(ctx context.Context, name string, traces Traces, vacated func()) error
	// Disconnect closes the connections of sandboxes that have ended.
	Disconnect func()

	mu     sync.Mutex
	byName map[string]*Sandbox
}

// Sandbox is one that is live, or has ended and is being removed.
type Sandbox struct {
	Name string
	// ended is closed when it takes no more requests, and stuck when its removal has failed for a while.
	ended, stuck chan struct{}
	// vacated is closed, by vacate, when it holds no more of its parent's quota.
	vacated chan struct{}
	vacate  func()

	// The rest is guarded by Manager.mu. Of the record, only Container changes.
	record
	opened  bool   // once its record is on disk
	reason  string // why it has ended
	failure error  // of the latest try to remove it
	traces  Traces
	writes  int // requests under way that may make something
	holds   int
	// deadline is when it ends unless it is held by then, or tied to its container.
	deadline time.Time
}

// NewName returns a name for a sandbox in a namespace or in another sandbox.
func NewName(outer string) (string, error) {
	if strings.Count(outer, ".") >= maxDepth {
		return "", engine.Errorf(http.StatusForbidden, "forbidden: sandboxes lie at most %d deep inside each other; use this one itself", maxDepth)
	}
	return outer + "." + strings.ToLower(rand.Text()[:authz.SandboxIDLength]), nil
}

// NeedsNamespace is the refusal for a user who acts host-wide.
func NeedsNamespace(user string) error {
	return engine.Errorf(http.StatusForbidden, "forbidden: User %q acts host-wide, and a sandbox takes its rights, quota and images from a namespace.\n"+
		"Change to the Docker context of a namespace. An administrator can make a user with one: dockgate user add NAME", user)
}

func errEnded(name string) error {
	return engine.Errorf(http.StatusGone, "the sandbox %.128q has ended", name)
}

// OpenForContainer opens a sandbox that lasts as long as the container that [Manager.Tie] then names.
func (m *Manager) OpenForContainer(name, user string) error {
	return m.open(name, record{User: user, ForContainer: true})
}

func (m *Manager) open(name string, r record) error {
	s := newSandbox(name, r)
	if err := m.add(s); err != nil {
		return err
	}
	err := m.write(name, r)
	m.mu.Lock()
	defer m.mu.Unlock()
	s.opened = true
	switch {
	case err != nil:
		m.end(s, "its record could not be written")
	case s.reason != "": // the one around it has ended meanwhile
		return errors.Join(errEnded(name), m.forget(name))
	}
	return err
}

func newSandbox(name string, r record) *Sandbox {
	s := &Sandbox{Name: name, record: r, ended: make(chan struct{}), vacated: make(chan struct{}), stuck: make(chan struct{})}
	s.vacate = sync.OnceFunc(func() { close(s.vacated) })
	s.wait()
	return s
}

// wait starts the time in which it must be held, or tied to its container.
func (s *Sandbox) wait() {
	s.deadline = time.Now().Add(firstGrace)
	if s.ForContainer {
		s.deadline = time.Now().Add(createTime)
	}
}

func (m *Manager) add(s *Sandbox) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if outer, _ := authz.Outer(s.Name); authz.IsSandbox(outer) && m.live(outer) == nil {
		return errEnded(outer)
	}
	count := 0
	for _, other := range m.byName {
		if other.User == s.User {
			count++
		}
	}
	if count >= MaxPerUser {
		return engine.Errorf(http.StatusTooManyRequests, "too many requests: User %q is at the limit of %d sandboxes; "+
			"wait for a job to end, or remove the containers that have one", s.User, MaxPerUser)
	}
	m.byName[s.Name] = s
	return nil
}

// live returns nil for a sandbox that has ended. It needs the lock.
func (m *Manager) live(name string) *Sandbox {
	if s := m.byName[name]; s != nil && s.reason == "" {
		return s
	}
	return nil
}

// Tie names the container of a sandbox that was opened for one.
func (m *Manager) Tie(name, container string) error {
	m.mu.Lock()
	defer m.mu.Unlock() // so that the record does not come back after the sandbox's end
	s := m.live(name)
	if s == nil {
		return errEnded(name)
	}
	s.Container = container
	return m.write(name, s.record)
}

// Check is the refusal for a sandbox that has ended.
func (m *Manager) Check(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.live(name) == nil {
		return errEnded(name)
	}
	return nil
}

// openedBy finds a sandbox that a client of the user's opened from within those bounds. To anyone
// else, such as a job in the sandbox beside it, it is as if it had ended. It needs the lock.
func (m *Manager) openedBy(user string, from authz.Bounds, name string) (*Sandbox, error) {
	s := m.byName[name]
	outer, _ := authz.Outer(name)
	if !authz.IsSandbox(outer) {
		outer = ""
	}
	if s == nil || s.ForContainer || s.User != user || outer != from.Sandbox {
		return nil, errEnded(name)
	}
	return s, nil
}

// Enter returns the bounds of a caller who goes into a sandbox that they have opened.
func (m *Manager) Enter(user string, from authz.Bounds, name string) (authz.Bounds, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, err := m.openedBy(user, from, name)
	if err != nil {
		return from, err
	}
	from.Sandbox = name
	return from.WithRoles(s.Roles...), nil
}

// BeginWrite counts a request that may make something, so that the removal comes after it. The
// caller calls done at the request's end.
func (m *Manager) BeginWrite(name string, builds bool) (done func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.live(name)
	if s == nil {
		return nil, errEnded(name)
	}
	s.writes++
	s.traces = Traces{Objects: true, Builds: s.traces.Builds || builds}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		s.writes--
	}, nil
}

// awaitRemoval returns once an ended sandbox is vacated, or says what keeps it.
func (m *Manager) awaitRemoval(ctx context.Context, s *Sandbox) error {
	const patience = 2 * time.Minute
	select {
	case <-s.vacated:
		return nil
	case <-s.stuck:
	case <-ctx.Done():
	case <-time.After(patience):
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	message := "the sandbox has ended, and the gateway goes on removing its objects; its log has the cause of the delay"
	return &engine.Error{Status: http.StatusServiceUnavailable, Message: message, Cause: errors.Join(s.failure, ctx.Err())}
}

package sandbox

import (
	"context"
	"time"

	"dockgate/authz"
)

// The calls of `dockgate sandbox`. Each names the user, and the bounds that the call is made within.

// OpenForClient opens a sandbox that lasts while its client holds it, and no longer than life.
func (m *Manager) OpenForClient(name, user string, roles []string, life time.Duration) error {
	return m.open(name, record{User: user, Roles: roles, Expires: time.Now().Add(life)})
}

// Hold keeps a sandbox until ctx ends. It calls held once it does. If the sandbox ends first, it returns why.
func (m *Manager) Hold(ctx context.Context, user string, from authz.Bounds, name string, held func()) (reason string, err error) {
	m.mu.Lock()
	s, err := m.openedBy(user, from, name)
	if err == nil {
		s.holds++
	}
	m.mu.Unlock()
	if err != nil {
		return "", err
	}
	held()
	select {
	case <-s.ended:
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.holds--
	s.deadline = time.Now().Add(grace)
	return s.reason, nil
}

// Close ends a sandbox whose job is over, and returns once it is vacated.
func (m *Manager) Close(ctx context.Context, user string, from authz.Bounds, name string) error {
	m.mu.Lock()
	s, err := m.openedBy(user, from, name)
	if err == nil {
		m.end(s, "its job has ended")
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return m.awaitRemoval(ctx, s)
}

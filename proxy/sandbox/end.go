package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/docker/docker/api/types/filters"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/internal/records"
)

// Label with the value "true" gives a container's Docker socket a sandbox.
const Label = "dockgate.sandbox"

const (
	tendEvery = time.Second
	// containersEvery is how often the daemon is asked for containers that have gone by themselves.
	containersEvery = 2 * time.Second
	// patientFor is how long a removal waits for requests to end, and stuckAfter how long it may fail before
	// it is reported. Both count only the pauses between its tries, so a slow daemon does not use them up.
	patientFor = time.Second
	stuckAfter = 10 * time.Second
)

// Load takes up the sandboxes of an earlier run.
func (m *Manager) Load() error {
	found, err := files(m.Dir)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byName = map[string]*Sandbox{}
	var unreadable []*Sandbox
	for name, file := range found {
		r, err := records.Read[record](filepath.Join(m.Dir, file))
		s := newSandbox(name, r)
		s.opened = true
		s.traces = Traces{Objects: true, Builds: true}
		m.byName[name] = s
		if err != nil {
			unreadable = append(unreadable, s)
		}
	}
	for _, s := range unreadable {
		m.end(s, "its record is damaged")
	}
	m.endOverdue()
	return nil
}

// Tend ends each sandbox at its time, from when the gateway serves until ctx ends.
func (m *Manager) Tend(ctx context.Context) {
	m.mu.Lock()
	for _, s := range m.byName {
		s.wait()
	}
	m.mu.Unlock()
	go every(ctx, containersEvery, func() {
		_, _ = m.endOrphans(ctx, func(string) bool { return true }) // the next round tries again
	})
	every(ctx, tendEvery, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.endOverdue()
	})
}

func every(ctx context.Context, interval time.Duration, step func()) {
	for tick := time.Tick(interval); ; {
		select {
		case <-tick:
			step()
		case <-ctx.Done():
			return
		}
	}
}

// endOverdue needs the lock.
func (m *Manager) endOverdue() {
	if len(m.byName) == 0 {
		return
	}
	found, unread := files(m.Dir)
	now := time.Now()
	for name, s := range m.byName {
		outer, _ := authz.Outer(name)
		switch {
		case !s.opened:
		case unread == nil && filepath.Ext(found[name]) != liveSuffix:
			m.end(s, "an administrator has ended it")
		case authz.IsSandbox(outer) && m.live(outer) == nil:
			m.end(s, "the sandbox around it has ended")
		case !s.Expires.IsZero() && now.After(s.Expires):
			m.end(s, "it has passed its time")
		case s.holds == 0 && s.Container == "" && now.After(s.deadline):
			m.end(s, "its client has gone")
		}
	}
}

// endOrphans ends the chosen sandboxes whose containers are gone, and returns them.
func (m *Manager) endOrphans(ctx context.Context, chosen func(name string) bool) ([]*Sandbox, error) {
	orphans := map[string]*Sandbox{} // by container
	m.mu.Lock()
	for name, s := range m.byName {
		if s.Container != "" && chosen(name) {
			orphans[s.Container] = s
		}
	}
	m.mu.Unlock()
	if len(orphans) == 0 {
		return nil, nil
	}
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("label", Label)))
	query.Set("all", "1")
	err := m.Lookups.EachRow(ctx, "/containers/json", query, func(row []byte) error {
		var c struct{ ID string }
		err := json.Unmarshal(row, &c)
		delete(orphans, c.ID)
		return err
	})
	if err != nil {
		return nil, err
	}
	for id, s := range orphans {
		// A container can lack the label after all, if it has another spelling or its image's tag moved during the create.
		if _, err := m.Lookups.Inspect(ctx, engine.Container, id); !engine.IsNotFound(err) {
			delete(orphans, id)
			continue
		}
		m.End(s.Name, "its container has been removed")
	}
	return slices.Collect(maps.Values(orphans)), nil
}

// ContainerRemoved is called when a container of a namespace or sandbox has been removed. It returns
// once that container's sandbox has gone too, as a CI runner next removes volumes that they shared.
func (m *Manager) ContainerRemoved(ctx context.Context, from string) {
	ended, _ := m.endOrphans(ctx, func(name string) bool { // after a failure, Tend does it
		outer, _ := authz.Outer(name)
		return outer == from
	})
	for _, s := range ended {
		_ = m.awaitRemoval(ctx, s) // it is logged, and goes on
	}
}

// End shuts a sandbox and those inside it, and starts to remove them.
func (m *Manager) End(name, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.byName[name]; s != nil {
		m.end(s, reason)
	}
}

// end needs the lock.
func (m *Manager) end(s *Sandbox, reason string) {
	if s.reason != "" {
		return
	}
	s.reason = reason
	close(s.ended)
	if err := markEnded(m.Dir, s.Name); err != nil {
		slog.Warn("cannot record the end of a sandbox", "sandbox", s.Name, "error", err)
	}
	var inner []*Sandbox
	for name, other := range m.byName {
		if outer, _ := authz.Outer(name); outer == s.Name {
			m.end(other, "the sandbox around it has ended")
			inner = append(inner, other)
		}
	}
	go m.remove(s, inner)
}

// remove tries until nothing is left. If the gateway stops first, the record makes the next one go on.
func (m *Manager) remove(s *Sandbox, inner []*Sandbox) {
	const shortest, longest = 10 * time.Millisecond, time.Minute
	m.Disconnect()
	for _, other := range inner { // their containers may use this one's volumes
		_ = m.awaitRemoval(context.Background(), other) // if one is stuck, this one still gives up what it can
	}
	waited, reported := time.Duration(0), false
	for pause := shortest; ; pause = min(2*pause, longest) {
		err := m.tryToRemove(s, waited < patientFor)
		m.mu.Lock()
		s.failure = err
		if err == nil {
			delete(m.byName, s.Name)
		}
		m.mu.Unlock()
		if err == nil {
			s.vacate()
			return
		}
		if !reported && waited > stuckAfter {
			slog.Warn("cannot yet remove all of a sandbox", "sandbox", s.Name, "error", err)
			close(s.stuck)
			reported = true
		}
		time.Sleep(pause)
		waited += pause
	}
}

var errBusy = errors.New("a request is still at work in it")

// tryToRemove succeeds only if no request could make something after it. Unless it is patient, it
// does not wait for them, as some end only when their container goes.
func (m *Manager) tryToRemove(s *Sandbox, patient bool) error {
	m.mu.Lock()
	busy, traces := s.writes > 0, s.traces
	m.mu.Unlock()
	if busy && patient {
		return errBusy
	}
	if traces.Objects {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
		defer cancel()
		vacated := s.vacate
		if busy {
			vacated = func() {}
		}
		if err := m.Clear(ctx, s.Name, traces, vacated); err != nil {
			return err
		}
	}
	if busy {
		return errBusy
	}
	return m.forget(s.Name)
}

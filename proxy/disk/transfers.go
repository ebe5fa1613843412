package disk

import (
	"context"
	"net/http"
	"time"

	"dockgate/engine"
	"dockgate/proxy/usage"
)

// transfer is a request that writes for as long as it lasts: a build, a pull, an upload, or a synchronization of files.
type transfer struct {
	cancel context.CancelCauseFunc
	// measured says that what it writes shows in its namespace's use meanwhile.
	measured bool
	// room is its namespace's when it began. Any other than a measured one is taken to have written
	// all that the disk has lost since.
	room int64
}

// Transfer admits a build, a pull or an upload that lasts until ctx ends. The Meter calls cancel if
// the namespace is stopped, most of its room goes meanwhile, or the host's disk is nearly full.
func (m *Meter) Transfer(ctx context.Context, namespace string, cancel context.CancelCauseFunc) error {
	if m.checkFull() != nil {
		_ = m.readSpace(ctx) // failing that, the earlier reading stands
		m.relieve(ctx, time.Now())
	}
	if err := m.checkFull(); err != nil {
		return err
	}
	m.track(ctx, namespace, &transfer{cancel: cancel})
	return nil
}

// Synchronize is [Meter.Transfer] for the stream of a mirror. That also carries deletions, so it is
// refused only for a while after the namespace was stopped.
func (m *Meter) Synchronize(ctx context.Context, namespace string, cancel context.CancelCauseFunc) error {
	m.mu.Lock()
	left := time.Until(m.account(namespace).syncsAgainAt)
	m.mu.Unlock()
	if left > 0 {
		return engine.Errorf(http.StatusServiceUnavailable, "the namespace %q was stopped far past its limit on disk space, "+
			"and files are synchronized again in %s; `dockgate usage` shows what to remove", namespace, left.Round(time.Second))
	}
	m.track(ctx, namespace, &transfer{cancel: cancel, measured: true})
	return nil
}

func (m *Meter) track(ctx context.Context, namespace string, t *transfer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.account(namespace)
	a.transfers[t] = true
	if time.Since(m.spaceAt) < pollActive { // otherwise the next reading does it
		m.noteRoom(a, t)
	}
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(a.transfers, t)
		a.changedAt = time.Now()
	})
}

func (m *Meter) checkFull() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.space.nearlyFull() {
		return fullError(m.space)
	}
	return nil
}

func fullError(space Space) error {
	return engine.Errorf(http.StatusForbidden, "the host's disk is nearly full (%s free of %s), so no namespace can build, pull or upload.\n"+
		"Remove what you no longer need, as with docker system prune, or ask an administrator to make room.",
		usage.Bytes(space.Free), usage.Bytes(space.Total))
}

// noteRoom needs the mutex. Room that is made while the transfer lasts counts too.
func (m *Meter) noteRoom(a *account, t *transfer) {
	room := m.space.Free
	if a.last != nil && t.room == 0 {
		room += a.last.Used
	}
	t.room = max(t.room, min(room, m.space.Total))
}

// endTransfersIfFull needs the mutex.
func (m *Meter) endTransfersIfFull(a *account) {
	if !m.space.nearlyFull() {
		return
	}
	for t := range a.transfers {
		if !t.measured {
			t.cancel(fullError(m.space))
		}
	}
}

// overran reports whether the transfer has left too little of its room. The line lies past the one at
// which a namespace's containers are stopped, so that their writing ends nobody else's build.
func (t *transfer) overran(space Space) bool { return !t.measured && space.Free < keptFree(t.room)/4 }

// overruns lists the transfers that [transfer.overran]. It needs the mutex.
func (m *Meter) overruns() (found []*transfer) {
	for _, a := range m.accounts {
		for t := range a.transfers {
			if t.overran(m.space) {
				found = append(found, t)
			}
		}
	}
	return found
}

func overrunError(space Space) error {
	return engine.Errorf(http.StatusForbidden, "this was ended, as the host's disk filled up while it ran (%s free of %s).\n"+
		"Write less, remove what you no longer need, as with docker system prune, or ask an administrator to make room.",
		usage.Bytes(space.Free), usage.Bytes(space.Total))
}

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
}

// Transfer admits a build, a pull or an upload that lasts until ctx ends. The Meter calls cancel if
// the namespace is stopped, or the host's disk is nearly full.
func (m *Meter) Transfer(ctx context.Context, namespace string, cancel context.CancelCauseFunc) error {
	if m.checkFull() != nil {
		_ = m.readSpace(ctx) // failing that, the earlier reading stands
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

package disk

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"dockgate/proxy/usage"
)

// Most of the build cache has no owner, and counts against no limit. So it gives way: what no build
// uses is deleted before anyone is refused for want of space, and a build ends that takes too much.

// trim is one deletion of build cache.
type trim struct {
	began, ended time.Time
	// missed is the free space that it was to make, if it could not.
	missed int64
}

// guardSpace keeps a disk that is low from filling. It returns at once.
func (m *Meter) guardSpace(ctx context.Context) {
	m.mu.Lock()
	low, overrun := m.space.low(), len(m.overruns()) > 0
	m.mu.Unlock()
	if !low || m.guarding.Swap(true) {
		return
	}
	since := time.Now()
	if !overrun {
		since = since.Add(-pollActive)
	}
	go func() {
		defer m.guarding.Store(false)
		m.relieve(ctx, since)
		if !overrun {
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, t := range m.overruns() {
			t.cancel(overrunError(m.space))
		}
	}()
}

// relieve makes twice the room that a disk needs not to be low.
func (m *Meter) relieve(ctx context.Context, since time.Time) {
	m.mu.Lock()
	wanted := keptFree(m.space.Total) / 2
	m.mu.Unlock()
	m.makeRoom(ctx, wanted, since)
}

// makeRoom deletes unused build cache until wanted bytes are free, unless that failed after since.
// It only logs a failure, as its callers go by the free space.
func (m *Meter) makeRoom(caller context.Context, wanted int64, since time.Time) {
	ctx, cancel := ownWork(caller)
	defer cancel()
	select {
	case m.trimTurn <- struct{}{}:
		defer func() { <-m.trimTurn }()
	case <-ctx.Done():
		return
	}
	last := m.trimmed
	if !last.began.Before(since) && last.missed >= wanted || m.free() >= wanted {
		return
	}
	select {
	case <-time.After(time.Until(last.ended.Add(min(last.ended.Sub(last.began), tick)))):
	case <-ctx.Done():
		return
	}
	began, before := time.Now(), m.free()
	err := errors.Join(m.host.TrimCache(ctx, wanted, m.building), m.readSpace(ctx))
	if ctx.Err() != nil {
		return
	}
	m.trimmed = trim{began: began, ended: time.Now()}
	after := m.free()
	if after < wanted {
		m.trimmed.missed = wanted
	}
	if err != nil {
		slog.Warn("cannot delete build cache to make room on the daemon's disk", "error", err)
	} else if after > before+mebibyte {
		slog.Info("deleted unused build cache to make room on the daemon's disk", "free", usage.Bytes(after))
	}
}

func (m *Meter) free() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.space.Free
}

func (m *Meter) building(namespace string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for t := range m.account(namespace).transfers {
		if !t.measured {
			return true
		}
	}
	return false
}

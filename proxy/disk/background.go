package disk

import (
	"context"
	"log/slog"
	"slices"
	"time"
)

const (
	// tick is how often the free space is read while any namespace is active.
	tick = time.Second
	// pollActive and pollIdle are how often the running containers are listed.
	pollActive = 10 * time.Second
	pollIdle   = time.Minute
	// retrySpace is the pause after the free space could not be read.
	retrySpace = 30 * time.Second
	// An active namespace is measured each period anyway, but for no more than one part in dutyParts of the time.
	period    = time.Minute
	dutyParts = 50
)

// Start makes the Meter enforce the limits, and measure in the background until ctx ends. quota
// returns a namespace's quota.disk at that moment, or nil, and must not block.
func (m *Meter) Start(ctx context.Context, quota func(namespace string) *int64) {
	m.mu.Lock()
	m.quota, m.polledAt = quota, time.Now()
	m.mu.Unlock()
	go m.run(ctx)
}

// Wake has the running containers listed at once, as the daemon may have started some by their restart policies.
func (m *Meter) Wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.accounts {
		a.due = a.due || len(a.running) > 0 // the same containers may be running anew
	}
	m.woken.Store(true)
}

func (m *Meter) run(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	idlePoll := time.Now().Add(pollActive) // soon, as containers may be running already
	activePoll := idlePoll
	var spaceFailed time.Time
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		active := m.anyActive()
		if now := time.Now(); m.woken.Swap(false) || !now.Before(idlePoll) || active && !now.Before(activePoll) {
			idlePoll, activePoll = now.Add(pollIdle), now.Add(pollActive)
			m.poll(ctx)
		}
		if active && time.Since(spaceFailed) >= retrySpace {
			if err := m.watchSpace(ctx); err != nil {
				if spaceFailed.IsZero() && ctx.Err() == nil {
					slog.Warn("cannot read the free space of the daemon's disk", "error", err)
				}
				spaceFailed = time.Now()
			}
		}
		if active {
			m.guardSpace(ctx)
		}
		m.startDue(ctx)
	}
}

func (m *Meter) watchSpace(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, retrySpace)
	defer cancel()
	return m.readSpace(ctx)
}

// active needs the mutex. After a change, a container may be running that no poll has seen.
func (m *Meter) active(a *account) bool {
	return len(a.running)+len(a.transfers) > 0 || !a.changedAt.Before(m.polledAt)
}

func (m *Meter) anyActive() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.accounts {
		if m.active(a) {
			return true
		}
	}
	return false
}

// poll makes each namespace due that has had a request, or a container's start or end, since the last one.
func (m *Meter) poll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollIdle)
	defer cancel()
	began := time.Now()
	running, err := m.host.Running(ctx)
	if err != nil {
		slog.Debug("cannot list the running containers", "error", err)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for namespace := range running {
		m.account(namespace)
	}
	for _, a := range m.accounts {
		a.due = a.due || !a.changedAt.Before(m.polledAt) || !slices.Equal(a.running, running[a.name])
		a.running = running[a.name]
	}
	m.polledAt = began
}

func (m *Meter) startDue(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now() // one moment for all, so that they share the daemon's lists
	for _, a := range m.accounts {
		m.endTransfersIfFull(a)
		if a.queued || !m.needsMeasuring(a) {
			continue
		}
		a.due, a.queued = false, true
		go func() {
			err := m.refresh(ctx, a, now)
			m.mu.Lock()
			defer m.mu.Unlock()
			a.queued = false
			a.due = a.due || err != nil
		}()
	}
}

// needsMeasuring needs the mutex.
func (m *Meter) needsMeasuring(a *account) bool {
	if !a.due && !m.active(a) {
		return false
	}
	quota, rested := m.quota(a.name), time.Since(a.ended)
	switch {
	case quota == nil && !m.space.tight():
		return false
	case a.failure != nil:
		return rested >= pollActive
	case a.last == nil, a.due && rested >= min(10*a.took, longestRest), rested >= max(period, dutyParts*a.took):
		return true
	}
	// It may have crossed its next line, if all that was written since were its own.
	written := m.written - a.written
	standing := standingOf(*a.last, quota, Space{Total: m.space.Total, Free: m.space.Free + written})
	line := standing.Limit
	switch {
	case standing.FarOver():
		line = a.baseline + standing.growth*3/4 // less, as the free space falls meanwhile
	case standing.Over():
		line = standing.StopAt
	}
	return written > max(line-standing.Used, mebibyte)
}

package disk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"dockgate/engine"
	"dockgate/proxy/usage"
)

// Host is the daemon, as a [Meter] needs it.
type Host interface {
	// FileSystem reads the state of the daemon's file system.
	FileSystem(ctx context.Context) (Space, error)
	// Running lists the IDs of each namespace's running containers, in a fixed order.
	Running(ctx context.Context) (map[string][]string, error)
	// Items measures all that a namespace holds. It may use lists that were read after since.
	Items(ctx context.Context, namespace string, since time.Time) ([]usage.Item, error)
	// Stop ends the writing of a namespace's containers, and deletes nothing. It records that, if there
	// were any or the Meter has ended transfers.
	Stop(ctx context.Context, namespace, reason string, endedTransfers bool) error
	// KeepStopped stops again what the daemon has restarted since a Stop. Once farOver is false, that Stop is over.
	KeepStopped(ctx context.Context, namespace string, farOver bool) error
	// TrimCache deletes unused build cache, the least used first, until wanted bytes are free. It
	// leaves what a build could still need in a namespace that is building.
	TrimCache(ctx context.Context, wanted int64, building func(namespace string) bool) error
}

const (
	// atOnce is how many namespaces are measured at a time.
	atOnce = 4
	// longestRest bounds the pause between two measurements of a namespace, which is as long as the first took.
	longestRest = 10 * time.Second
	// longestMeasuring ends one that the daemon does not answer.
	longestMeasuring = 30 * time.Minute
	// syncPause is how long a namespace that was stopped cannot synchronize files.
	syncPause = 5 * time.Minute
)

// Meter measures namespaces, and judges them by what it found. It is safe for concurrent use.
type Meter struct {
	host  Host
	slots chan struct{}
	// trimTurn is held while the build cache is trimmed, and guards trimmed.
	trimTurn chan struct{}
	trimmed  trim
	// woken asks for a poll, and guarding says that [Meter.guardSpace] is at work.
	woken, guarding atomic.Bool

	mu sync.Mutex
	// quota is nil until [Meter.Start]. Such a Meter measures when asked, and refuses and stops nothing.
	quota    func(namespace string) *int64
	accounts map[string]*account
	space    Space
	spaceAt  time.Time
	// written adds up each fall of the free space. No namespace has grown by more than it has.
	written  int64
	polledAt time.Time
}

// account is what is known of one namespace. The Meter's mutex guards all but turn.
type account struct {
	name string
	turn chan struct{} // held while it is measured

	last    *Measurement
	failure error // of the latest attempt
	ended   time.Time
	took    time.Duration
	written int64 // the Meter's, when the latest attempt began
	// baseline is the use from which growth counts, while the namespace is far past its limit.
	baseline int64
	stopping bool
	// syncsAgainAt is the end of a [syncPause].
	syncsAgainAt time.Time

	changedAt time.Time
	running   []string
	transfers map[*transfer]bool
	// due says that a change awaits a measurement, and queued that the background has begun one.
	due, queued bool
}

// NewMeter returns a Meter that makes no call until it is asked or started.
func NewMeter(host Host) *Meter {
	return &Meter{host: host, slots: make(chan struct{}, atOnce), trimTurn: make(chan struct{}, 1), accounts: map[string]*account{}}
}

// account needs the mutex.
func (m *Meter) account(namespace string) *account {
	a := m.accounts[namespace]
	if a == nil {
		a = &account{name: namespace, turn: make(chan struct{}, 1), transfers: map[*transfer]bool{}}
		m.accounts[namespace] = a
	}
	return a
}

// Changed notes that a request may have added or removed data, or started a container.
func (m *Meter) Changed(namespace string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.account(namespace).changedAt = time.Now()
}

// Exceeded returns the standing of a namespace for which exceeds holds, and else nil. It answers from
// the latest measurement where that lets the caller go on, and otherwise measures, so a removal counts at once.
func (m *Meter) Exceeded(ctx context.Context, namespace string, exceeds func(Standing) bool) (*Standing, error) {
	m.mu.Lock()
	if m.quota == nil {
		m.mu.Unlock()
		return nil, nil
	}
	a, quota := m.account(namespace), m.quota(namespace)
	unknown := a.last == nil || a.failure != nil
	passes := unknown && quota == nil || !unknown && !exceeds(standingOf(*a.last, quota, m.space))
	m.mu.Unlock()
	if passes {
		return nil, nil
	}
	standing, err := m.Measure(ctx, namespace, quota, time.Now())
	if err != nil {
		const message = "the namespace %q has a limit on disk space, and dockgate cannot measure its use: %s"
		return nil, &engine.Error{
			Status: http.StatusServiceUnavailable, Message: fmt.Sprintf(message, namespace, m.Reason(err)), Cause: err,
		}
	}
	if !exceeds(standing) {
		return nil, nil
	}
	return &standing, nil
}

// Reason is what a user may know of a failure to measure. The daemon's words can name other people's objects.
func (m *Meter) Reason(err error) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.quota == nil { // a command on the gateway's machine, which has no log
		return err.Error()
	}
	if failure := engine.AsError(err); failure.Status == http.StatusServiceUnavailable && !failure.Relayed {
		return failure.Message
	}
	return "the gateway's log has the cause"
}

// Measure returns the namespace's standing under quota, by a measurement that began no earlier than since.
func (m *Meter) Measure(ctx context.Context, namespace string, quota *int64, since time.Time) (Standing, error) {
	m.mu.Lock()
	a := m.account(namespace)
	m.mu.Unlock()
	if err := m.refresh(ctx, a, since); err != nil {
		return Standing{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return standingOf(*a.last, quota, m.space), nil
}

// ownWork ends with its caller, but is charged to nobody, so that no user's budget holds up what others wait for.
func ownWork(caller context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), longestMeasuring)
	stop := context.AfterFunc(caller, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (m *Meter) refresh(caller context.Context, a *account, since time.Time) error {
	ctx, cancel := ownWork(caller)
	defer cancel()
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	m.mu.Lock()
	fresh := a.last != nil && a.failure == nil && !a.last.At.Before(since)
	rested := a.ended.Add(min(a.took, longestRest))
	m.mu.Unlock()
	if fresh {
		return nil
	}
	select {
	case <-time.After(time.Until(rested)):
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case m.slots <- struct{}{}:
		defer func() { <-m.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := m.measure(ctx, a, since); err != nil {
		return err
	}
	m.enforce(ctx, a)
	return nil
}

func (m *Meter) measure(ctx context.Context, a *account, since time.Time) error {
	m.mu.Lock()
	began, written := time.Now(), m.written
	m.mu.Unlock()
	if oldest := began.Add(-longestRest); since.Before(oldest) {
		since = oldest
	}
	items, err := m.host.Items(ctx, a.name, since)
	if err == nil {
		err = m.readSpace(ctx)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a.ended, a.took = time.Now(), time.Since(began)
	if err != nil && errors.Is(ctx.Err(), context.Canceled) { // the caller left, which says nothing of the namespace
		return err
	}
	if err != nil && a.failure == nil && m.quota != nil {
		slog.Warn("cannot measure the disk use of a namespace", "namespace", a.name, "error", err)
	}
	a.failure, a.written = err, written
	if err != nil {
		return err
	}
	first := a.last == nil
	a.last = summarize(began, items)
	if first {
		a.baseline = a.last.Used
	}
	return nil
}

// enforce follows each measurement. The build cache gives way before anyone is over their share.
func (m *Meter) enforce(ctx context.Context, a *account) {
	m.mu.Lock()
	started, measured := m.quota != nil, *a.last
	overShare := standingOf(measured, nil, m.space).Over()
	m.mu.Unlock()
	if !started {
		return
	}
	if overShare {
		m.makeRoom(ctx, keptFree(measured.Used*5/4)*5/4, measured.At) // a quarter more than it must leave, so that this is rare
	}
	m.mu.Lock()
	m.stopIfWriting(a)
	farOver, stopping := standingOf(measured, m.quota(a.name), m.space).FarOver(), a.stopping
	m.mu.Unlock()
	if stopping {
		return
	}
	if err := m.host.KeepStopped(ctx, a.name, farOver); err != nil && ctx.Err() == nil {
		slog.Error("cannot keep a namespace stopped that is filling the disk", "namespace", a.name, "error", err)
	}
}

func (m *Meter) readSpace(ctx context.Context) error {
	space, err := m.host.FileSystem(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.written += max(m.space.Free-space.Free, 0)
	m.space, m.spaceAt = space, time.Now()
	for _, a := range m.accounts {
		for t := range a.transfers {
			m.noteRoom(a, t)
		}
	}
	return nil
}

// stopIfWriting needs the mutex. A namespace that is far past its limit only because that was lowered keeps running.
func (m *Meter) stopIfWriting(a *account) {
	standing := standingOf(*a.last, m.quota(a.name), m.space)
	if !standing.FarOver() {
		a.syncsAgainAt = time.Time{}
	}
	if !standing.FarOver() || standing.Used < a.baseline {
		a.baseline = standing.Used
	}
	if a.stopping || standing.Used < a.baseline+standing.growth {
		return
	}
	baseline := a.baseline
	a.baseline, a.stopping = standing.Used, true
	endedTransfers := len(a.transfers) > 0
	const why = "it kept writing far past its limit on disk space"
	for t := range a.transfers {
		if t.measured {
			a.syncsAgainAt = time.Now().Add(syncPause)
		}
		t.cancel(engine.Errorf(http.StatusForbidden, "the namespace %q was stopped, as %s; `dockgate usage` shows what it holds", a.name, why))
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		err := m.host.Stop(ctx, a.name, why+": "+standing.String(), endedTransfers)
		m.mu.Lock()
		defer m.mu.Unlock()
		a.stopping, a.due = false, true
		if err != nil {
			slog.Error("cannot stop a namespace that is filling the disk", "namespace", a.name, "error", err)
			a.baseline = baseline // so the next measurement tries again
		}
	}()
}

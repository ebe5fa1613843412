package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine/daemon"
	"dockgate/internal/keylock"
	"dockgate/proxy/helper"
)

// Manager keeps the cgroups on one daemon's host in step with the policy. It is safe for concurrent use.
type Manager struct {
	daemon  *daemon.Client
	helpers *helper.Runner
	quotaOf func(namespace string) policy.Quota
	// records is a folder with an empty file for each namespace that has a cgroup.
	records string
	// Returned, if set before the first call, is told when a helper starts, as it does after each start of the daemon.
	Returned func()

	session    atomic.Pointer[session]
	connecting sync.Mutex
	// locks has a key for each namespace whose limits are being set.
	locks keylock.Table
	// warned holds the causes that have been logged.
	warned sync.Map
}

// NewManager makes no call until one is needed. quotaOf reads the policy of the moment, and may be
// nil for a Manager that only reads and removes.
func NewManager(client *daemon.Client, helpers *helper.Runner, stateDir string, quotaOf func(string) policy.Quota) *Manager {
	return &Manager{daemon: client, helpers: helpers, quotaOf: quotaOf, records: filepath.Join(stateDir, "cgroups")}
}

func (m *Manager) record(namespace string) string { return filepath.Join(m.records, namespace) }

// outcome is what came of setting one namespace's limits.
type outcome struct {
	quota  Limits
	faults faults
	at     time.Time
}

// Ensure comes before anything starts in the namespace. It gives the cgroup its limits, or refuses if
// the quota sets one that is not in force. Defaults that cannot be set refuse nothing. While the
// limits are known to hold, it makes no call.
func (m *Manager) Ensure(ctx context.Context, namespace string) (Place, error) {
	owner := authz.QuotaOwner(namespace)
	quota := limitsOf(m.quotaOf(owner))
	s, err := m.connect(quota != noLimits)
	if err != nil {
		return Place{}, err
	}
	place := Place{session: s, namespace: owner, quota: quota}
	// "dockgate namespace clean" is another process, which takes the record with the cgroup.
	recorded := exists(m.record(owner))
	if known := s.outcome(owner); recorded && known != nil && known.quota == quota && place.check(known.faults) == nil {
		return place, nil
	}
	if !recorded && s.unfit() == nil {
		s.applied.Delete(owner)
		if err := errors.Join(os.MkdirAll(m.records, 0o700), os.WriteFile(m.record(owner), nil, 0o600)); err != nil {
			return Place{}, err
		}
	}
	return place, place.check(m.apply(ctx, s, owner))
}

func (s *session) outcome(namespace string) *outcome {
	stored, _ := s.applied.Load(namespace)
	known, _ := stored.(*outcome)
	return known
}

// apply gives the namespace's cgroup the limits of the policy of the moment.
func (m *Manager) apply(ctx context.Context, s *session, namespace string) faults {
	if s.err != nil {
		return m.failed(namespace, s.err)
	}
	// Work that is given up could take effect after the next.
	ctx = context.WithoutCancel(ctx)
	lock, err := m.locks.Acquire(ctx, namespace, keylock.Exclusive)
	if err != nil {
		return m.failed(namespace, err)
	}
	defer lock.Release()
	done := &outcome{quota: limitsOf(m.quotaOf(namespace)), at: time.Now()}
	err = m.call(ctx, s.CgroupDriver, request{Operation: opApply, Namespace: namespace, Quota: done.quota}, &done.faults)
	for r, cause := range done.faults {
		m.warn(namespace, string(r)+": "+cause)
	}
	if err != nil {
		done.faults = m.failed(namespace, err)
	}
	s.applied.Store(namespace, done)
	return done.faults
}

// failed is the faults of a namespace whose limits could not be set at all.
func (m *Manager) failed(namespace string, err error) faults {
	m.warn(namespace, err.Error())
	return everyFault(reason(err))
}

// warn logs each cause once, with the first namespace that met it.
func (m *Manager) warn(namespace, cause string) {
	if _, known := m.warned.LoadOrStore(cause, true); !known {
		slog.Warn("cannot limit a namespace's memory, CPUs or processes; one with such a quota is refused", "namespace", namespace, "cause", cause)
	}
}

// driver is that of a host on which a helper can work.
func (m *Manager) driver(ctx context.Context) (driver, error) {
	if s := m.session.Load(); s != nil && s.life.Err() == nil {
		return s.CgroupDriver, s.err
	}
	h, err := m.readHost(ctx)
	if err != nil {
		return "", err
	}
	return h.CgroupDriver, h.unfit()
}

// Read returns what one namespace uses, or each if only is empty. If any has a process, that takes as
// long as sample, over which it measures the use of CPUs.
func (m *Manager) Read(ctx context.Context, only string, sample time.Duration) (*Report, error) {
	d, err := m.driver(ctx)
	if err != nil {
		return nil, err
	}
	var report *Report
	err = m.call(ctx, d, request{Operation: opRead, Namespace: only, Sample: sample}, &report)
	return report, err
}

// Remove takes away the cgroup of a namespace, unless something runs in it. A sandbox has none of its own.
func (m *Manager) Remove(ctx context.Context, namespace string) error {
	if !exists(m.record(namespace)) {
		return nil
	}
	d, err := m.driver(ctx)
	if err != nil {
		return err
	}
	var report Report
	if err := m.call(ctx, d, request{Operation: opRead, Namespace: namespace}, &report); err != nil || report.Namespaces[namespace].Pids > 0 {
		return err
	}
	// First, so that a gateway neither counts on the cgroup nor makes it again.
	if err := os.Remove(m.record(namespace)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := m.call(ctx, d, request{Operation: opRemove, Namespace: namespace}, nil); err != nil {
		return errors.Join(fmt.Errorf("cannot remove the cgroup: %w", err), os.WriteFile(m.record(namespace), nil, 0o600))
	}
	return nil
}

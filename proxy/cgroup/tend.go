package cgroup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"dockgate/engine/daemon"
)

const (
	// tendEvery is how soon a change of the policy, or the daemon's return, reaches what already runs.
	tendEvery = time.Second
	// recheckEvery is how soon limits come back that something else on the host has changed.
	recheckEvery = time.Minute
)

// Tend keeps the limits of every namespace that has a cgroup in force, from now until ctx ends.
func (m *Manager) Tend(ctx context.Context) {
	for wait := tendEvery; ; {
		if err := m.tend(ctx); err == nil || errors.Is(err, daemon.ErrUnreachable) {
			wait = tendEvery
		} else {
			wait = min(2*wait, recheckEvery)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) tend(ctx context.Context) error {
	records, err := os.ReadDir(m.records)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(records) == 0 {
		if s := m.session.Load(); s != nil && s.err == nil {
			s.end() // which lets the helper go
		}
		return nil
	}
	s, err := m.connect(true)
	if err != nil {
		return err
	}
	if s.err != nil {
		m.warn(records[0].Name(), s.err.Error())
		return s.err
	}
	for _, record := range records {
		namespace := record.Name()
		known := s.outcome(namespace)
		current := known != nil && known.quota == limitsOf(m.quotaOf(namespace)) && time.Since(known.at) < recheckEvery
		if !current && s.life.Err() == nil && exists(m.record(namespace)) {
			m.apply(ctx, s, namespace)
		}
	}
	return nil
}

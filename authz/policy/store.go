package policy

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"dockgate/internal/reload"
)

// Store holds the last policy that loaded. It is safe for concurrent use.
type Store struct {
	*reload.Reloader
	options Options
	current atomic.Pointer[Snapshot]
	// referenced lists the files that the policy names, such as a webhook's CA. Only the Reloader uses it.
	referenced []string
}

// Open loads the policy folder. If it does not load, the error is [Problems].
func Open(options Options) (*Store, error) {
	s := &Store{options: options}
	s.Reloader = reload.New("policy", s.paths, s.load)
	if err := s.Load(); err != nil {
		return nil, err
	}
	return s, nil
}

// Current returns the policy in force.
func (s *Store) Current() *Snapshot { return s.current.Load() }

// Latest is [Store.Current] with the change of every command that has returned.
func (s *Store) Latest() *Snapshot {
	s.Refresh()
	return s.Current()
}

func (s *Store) paths() []string { return append([]string{s.options.Dir}, s.referenced...) }

func (s *Store) load(whole reload.WholeFunc) error {
	sources := ReadFolder(s.options.Dir)
	l := load(s.options, sources...)
	s.referenced = l.referenced
	read := slices.Clone(l.referenced)
	for _, file := range sources {
		read = append(read, file.Path)
	}
	for _, path := range read {
		if err := whole(path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if err := l.Err(); err != nil {
		return err
	}
	s.current.Store(l.snapshot)
	for _, warning := range l.snapshot.Warnings {
		slog.Warn("part of the policy has no effect", "problem", warning.String())
	}
	return nil
}

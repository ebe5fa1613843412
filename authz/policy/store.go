package policy

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dockgate/internal/manifest"
)

const (
	// settleTime is how long the folder must have been still before it is read. That keeps a
	// file that is being written out, and makes every later change show in a modification time.
	settleTime = 20 * time.Millisecond
	maxReads   = 5
	// longestPause is how long after its last change a file is checked for a writer.
	longestPause = time.Hour
	checkEvery   = 5 * time.Millisecond
)

// started anchors the monotonic clock.
var started = time.Now()

// Store holds the last policy that loaded. It is safe for concurrent use.
type Store struct {
	options   Options
	reloading sync.Mutex
	current   atomic.Pointer[Snapshot]
	seen      atomic.Pointer[seen]
	checked   atomic.Int64 // when the last finished Refresh began, since started
}

// seen is the folders as the last reading, good or bad, found them.
type seen struct {
	folders []entry
	outside []string
}

// Open loads the policy folder. If it does not load, the error is [Problems].
func Open(options Options) (*Store, error) {
	s := &Store{options: options}
	if err := s.Reload(); err != nil {
		return nil, err
	}
	return s, nil
}

// Current returns the policy in force.
func (s *Store) Current() *Snapshot { return s.current.Load() }

// Dirs returns the folders and files whose change calls for [Store.Reload]. A reload may change them.
func (s *Store) Dirs() []string {
	last := s.seen.Load()
	dirs := slices.Clone(last.outside)
	for _, folder := range last.folders {
		dirs = append(dirs, folder.path)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Reload reads the folder again. On an error the last good policy stays in force.
func (s *Store) Reload() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	return s.reload()
}

// Latest is Current after a Refresh, unless one began within the last checkEvery. Whoever writes
// a file waits that long, so a change is in force as soon as its command returns.
func (s *Store) Latest() *Snapshot {
	if now := int64(time.Since(started)); now-s.checked.Load() >= int64(checkEvery) {
		s.Refresh()
		s.checked.Store(now)
	}
	return s.Current()
}

// Refresh reloads at once if a file was just added, replaced or removed, at the cost of one
// stat for each folder, and says whether the snapshot changed during the call.
func (s *Store) Refresh() bool {
	before := s.Current()
	if s.stale() {
		s.reloading.Lock()
		defer s.reloading.Unlock()
		if s.stale() {
			if err := s.reload(); err != nil {
				slog.Error("policy not reloaded; the last good one stays in force", "error", err)
			}
		}
	}
	return s.Current() != before
}

func (s *Store) stale() bool {
	return slices.ContainsFunc(s.seen.Load().folders, func(folder entry) bool {
		info, _ := os.Stat(folder.path) // nil stands for unreadable, as it does in the entry
		return !folder.matches(entry{folder.path, info})
	})
}

func (s *Store) reload() error {
	var l *loader
	folder := scan(s.options.Dir)
	for reads := 1; ; reads++ {
		folder.settle()
		l = load(s.options, folder)
		unfinished := folder.unfinished() // before the scan, which shows a write that has ended since
		after := scan(s.options.Dir)
		// A folder that never rests, as in a run of grants, is still read if its files are whole.
		if !unfinished && (after.matches(folder) || reads == maxReads && !after.rewrote(folder)) {
			break
		}
		if reads == maxReads {
			l.Problems.Add(manifest.Problem{File: s.options.Dir, Message: "a file is still being written; write it under a name that starts with a dot, then rename it"})
			break
		}
		if folder = after; unfinished {
			time.Sleep(settleTime)
		}
	}
	// The snapshot goes first, so that whoever finds the folders up to date also finds it.
	defer s.seen.Store(&seen{folder.folders, l.outside})
	if err := l.Err(); err != nil {
		return err
	}
	s.current.Store(l.snapshot)
	for _, warning := range l.snapshot.Warnings {
		slog.Warn("part of the policy has no effect", "problem", warning.String())
	}
	return nil
}

func (s *listing) settle() {
	var wait time.Duration
	for _, e := range slices.Concat(s.folders, s.files) {
		if e.info != nil {
			wait = max(wait, settleTime-time.Since(e.info.ModTime()))
		}
	}
	time.Sleep(min(wait, settleTime))
}

// unfinished reports whether a program is in the middle of writing a file. What it has written
// may be valid and still grant too much, such as a rule without its resourceNames.
func (s *listing) unfinished() bool {
	return slices.ContainsFunc(s.files, func(file entry) bool {
		return file.info != nil && time.Since(file.info.ModTime()) < longestPause && openForWriting(file.path)
	})
}

// rewrote reports whether a file changed in place since the earlier listing.
func (s *listing) rewrote(earlier *listing) bool {
	before := make(map[string]entry, len(earlier.files))
	for _, file := range earlier.files {
		before[file.path] = file
	}
	return slices.ContainsFunc(s.files, func(file entry) bool {
		old, existed := before[file.path]
		return existed && os.SameFile(old.info, file.info) && !old.matches(file)
	})
}

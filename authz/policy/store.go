package policy

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dockgate/internal/yamlfile"
)

const (
	// settleTime is how long the folder must have been still before it is read. That keeps a
	// file that is being written out, and makes every later change show in a modification time.
	settleTime = 20 * time.Millisecond
	maxReads   = 5
	// checkEvery spaces out the checks that requests make, as each wakes a thread of the runtime.
	checkEvery = settleTime
)

// started anchors the monotonic clock.
var started = time.Now()

// Store holds the last policy that loaded. It is safe for concurrent use.
type Store struct {
	options   Options
	reloading sync.Mutex
	current   atomic.Pointer[Snapshot]
	seen      atomic.Pointer[seen]
	checked   atomic.Int64 // when the last finished refresh began, since started
}

// seen is what the last reading, good or bad, found.
type seen struct {
	*listing
	outside []entry
	loaded  bool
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
func (s *Store) Dirs() (dirs []string) {
	last := s.seen.Load()
	for _, e := range slices.Concat(last.outside, last.folders) {
		dirs = append(dirs, e.path)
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

// UpToDate reports whether the policy in force is that of the files as they are now.
func (s *Store) UpToDate() bool {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	last := s.seen.Load()
	now := scan(s.options.Dir)
	return last.loaded && now.problems == nil && now.matches(last.listing) && !slices.ContainsFunc(last.outside, entry.changed)
}

// Latest is Current after a refresh, unless one began within the last checkEvery. Whoever writes
// a file waits that long, so a change is in force as soon as its command returns.
func (s *Store) Latest() *Snapshot {
	if now := int64(time.Since(started)); now-s.checked.Load() >= int64(checkEvery) {
		s.refresh()
		s.checked.Store(now)
	}
	return s.Current()
}

// refresh reloads if a file was added, replaced or removed, at the cost of one stat for each folder.
func (s *Store) refresh() {
	stale := func() bool { return slices.ContainsFunc(s.seen.Load().folders, entry.changed) }
	if !stale() {
		return
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()
	if !stale() {
		return
	}
	if err := s.reload(); err != nil {
		slog.Error("policy not reloaded; the last good one stays in force", "error", err)
	}
}

func (s *Store) reload() error {
	var l *loader
	folder := scan(s.options.Dir)
	for reads := 1; ; reads++ {
		folder.settle()
		l = load(s.options, folder.read()...)
		after := scan(s.options.Dir)
		if after.matches(folder) || folder.unfinished.Load() != nil {
			break
		}
		// A folder that never rests, as in a run of grants, is still read if its files are whole.
		if reads == maxReads {
			if path := after.rewritten(folder); path != "" {
				l.Problems.Add(yamlfile.FileProblem(path, yamlfile.ErrUnfinished))
			}
			break
		}
		folder = after
	}
	// The snapshot goes first, so that whoever finds the folders up to date also finds it.
	defer s.seen.Store(&seen{folder, l.outside, len(l.Problems) == 0})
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

// rewritten returns a file that changed in place since the earlier listing, if there is one.
func (s *listing) rewritten(earlier *listing) (path string) {
	before := make(map[string]entry, len(earlier.files))
	for _, file := range earlier.files {
		before[file.path] = file
	}
	for _, file := range s.files {
		if old, existed := before[file.path]; existed && os.SameFile(old.info, file.info) && !old.matches(file) {
			return file.path
		}
	}
	return ""
}

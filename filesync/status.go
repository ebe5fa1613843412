package filesync

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxListed bounds the conflicts and the refusals in a Status.
const maxListed = 200

// Status describes the local end. Names in it may have been chosen in the mirror: quote them for a terminal.
type Status struct {
	Connected bool         `json:"connected"`
	Binds     []BindStatus `json:"binds"`
	Progress  Progress     `json:"progress"`
	Conflicts []Conflict   `json:"conflicts"`
	Refused   []Refusal    `json:"refused"`
	// Trash is the folder that holds overwritten and deleted files.
	Trash string `json:"trash"`
}

// BindStatus describes one bind. Files and Bytes are zero for one that lies in another.
type BindStatus struct {
	Bind
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Error says why the bind is not up to date.
	Error string `json:"error,omitempty"`
}

// Progress describes the transfer that is going on. It is zero when there is none.
type Progress struct {
	Files      int64 `json:"files"`
	TotalFiles int64 `json:"totalFiles"`
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"totalBytes"`
}

// Conflict is a file that changed on both sides. It is listed until the user deletes the copy.
type Conflict struct {
	// Path has the local version, and Copy has the container's.
	Path string    `json:"path"`
	Copy string    `json:"copy"`
	Time time.Time `json:"time"`
}

// Refusal is a change that was not carried to the other side. It stands for all below its path too.
type Refusal struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// report is what the last session has found. Its maps are by path in the mirror.
type report struct {
	connected bool
	progress  Progress
	binds     map[string]BindStatus
	conflicts map[string]Conflict
	refused   map[string]Refusal
}

func (l *Local) update(change func(*report)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.report)
}

// conflictOf reads a conflict from the name of its copy, so that no list of them has to be stored.
func conflictOf(native string) (Conflict, bool) {
	parts := conflictCopy.FindStringSubmatch(native)
	if parts == nil {
		return Conflict{}, false
	}
	when, err := time.Parse(stampLayout, parts[2])
	return Conflict{Path: parts[1], Copy: native, Time: when}, err == nil
}

// conflictsDir holds the container's version of a file that is bound alone, since nothing may be
// written beside such a file.
func (l *Local) conflictsDir(b Bind) string {
	return filepath.Join(l.dir, "conflicts", filepath.FromSlash(strings.TrimPrefix(parent(b.Subpath), FilesDir)))
}

// Status returns the present state, without waiting for the session.
func (l *Local) Status() Status {
	status := Status{Trash: l.trash.dir}
	l.update(func(r *report) {
		status.Connected, status.Progress = r.connected, r.progress
		status.Conflicts = slices.Collect(maps.Values(r.conflicts))
		status.Refused = slices.Collect(maps.Values(r.refused))
		for _, b := range l.binds {
			found := r.binds[b.Subpath]
			found.Bind = b
			status.Binds = append(status.Binds, found)
		}
	})
	for _, b := range status.Binds {
		if b.File {
			status.Conflicts = append(status.Conflicts, l.savedConflicts(b.Bind)...)
		}
	}
	slices.SortFunc(status.Conflicts, func(a, b Conflict) int { return strings.Compare(a.Copy, b.Copy) })
	slices.SortFunc(status.Refused, func(a, b Refusal) int { return strings.Compare(a.Path, b.Path) })
	return status
}

func (l *Local) savedConflicts(b Bind) []Conflict {
	var conflicts []Conflict
	dir := l.conflictsDir(b)
	copies, _ := os.ReadDir(dir) // there is no folder before the first conflict
	for _, saved := range copies {
		conflict, ok := conflictOf(filepath.Join(dir, saved.Name()))
		if ok && filepath.Base(conflict.Path) == filepath.Base(b.Path) {
			conflict.Path = b.Path
			conflicts = append(conflicts, conflict)
		}
	}
	return conflicts
}

func (s *session) native(p string) string {
	b, bound := outermost(s.binds, p, false)
	if !bound {
		return p
	}
	return b.native(p)
}

func (s *session) refuse(p, reason string) {
	s.local.update(func(r *report) {
		for above := parent(p); above != ""; above = parent(above) {
			if _, listed := r.refused[above]; listed {
				return
			}
		}
		if len(r.refused) < maxListed {
			r.refused[p] = Refusal{Path: s.native(p), Reason: reason}
			s.local.options.Log.Debug("not synchronized", "path", s.native(p), "reason", reason)
		}
	})
}

// noteCopy lists a conflict while its copy exists.
func (s *session) noteCopy(p string, exists bool) {
	conflict, ok := conflictOf(s.native(p))
	s.local.update(func(r *report) {
		delete(r.conflicts, p)
		if ok && exists && len(r.conflicts) < maxListed {
			r.conflicts[p] = conflict
		}
	})
}

//go:build !windows

package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"dockgate/authz"
)

const (
	// maxRecentFile is the size at which a file of recent events takes the place of the one before it.
	maxRecentFile = 4 << 20
	// recentAge is how long a file is kept after its last event.
	recentAge = 30 * 24 * time.Hour
	// maxPage is how many bytes of events one search returns.
	maxPage = 4 << 20
	// SearchMemory is the most that a search holds: a file, and two pages both as text and decoded.
	SearchMemory = maxRecentFile + 4*maxPage

	currentSuffix, previousSuffix = ".log", ".old"
	// These stand for a namespace in the name of a file. No namespace has an underscore.
	hostWideFile, anonymousFile = "_host", "_anonymous"
)

// Recent keeps a copy of the latest events, wherever the log itself goes, so that they can be read
// through the gateway. Each namespace has two files of its own, so one's flood hides nothing of
// another. A line is a stamp, which only grows, and the event.
type Recent struct {
	Dir string

	mu      sync.Mutex
	stamp   int64 // of the last event, in nanoseconds since 1970
	swept   time.Time
	failing bool
}

func fileOf(e *Event) string {
	owner := authz.QuotaOwner(e.ObjectRef.Namespace)
	switch {
	case e.User.Username == Anonymous:
		return anonymousFile
	case authz.CheckNamespaceName(owner) != nil:
		return hostWideFile
	}
	return owner
}

// add keeps an event, given with its JSON. A failure stops no call, as the log itself has the event.
func (r *Recent) add(e *Event, text []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.stamp = max(r.stamp+1, now.UnixNano())
	// A line starts with its newline, so one that was cut short spoils no other.
	err := r.append(filepath.Join(r.Dir, fileOf(e)), fmt.Appendf(nil, "\n%d %s", r.stamp, bytes.TrimSpace(text)))
	if now.Sub(r.swept) > time.Hour {
		r.swept = now
		err = errors.Join(err, r.sweep(now.Add(-recentAge)))
	}
	if err != nil && !r.failing {
		slog.Warn("cannot keep recent audit events, so 'dockgate audit' will miss some", "error", err)
	}
	r.failing = err != nil
}

func (r *Recent) append(stem string, line []byte) error {
	info, err := os.Stat(stem + currentSuffix)
	if err != nil {
		err = os.MkdirAll(r.Dir, 0o700)
	} else if info.Size()+int64(len(line)) > maxRecentFile {
		err = os.Rename(stem+currentSuffix, stem+previousSuffix)
	}
	if err != nil {
		return err
	}
	file, err := os.OpenFile(stem+currentSuffix, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Close())
}

func (r *Recent) sweep(before time.Time) error {
	entries, err := os.ReadDir(r.Dir)
	for _, entry := range entries {
		ours := slices.Contains([]string{currentSuffix, previousSuffix}, filepath.Ext(entry.Name()))
		if info, unknown := entry.Info(); ours && unknown == nil && info.ModTime().Before(before) {
			err = errors.Join(err, os.Remove(filepath.Join(r.Dir, entry.Name())))
		}
	}
	return err
}

// search gathers the newest matches among the stamps above floor.
type search struct {
	Page
	filter *Filter
	floor  int64
	found  []match
	size   int
}

type match struct {
	stamp int64
	size  int
	event *Event
}

// Search returns the newest events that pass the filter and came after the cursor.
func (r *Recent) Search(ctx context.Context, filter *Filter, cursor int64) (*Page, error) {
	s := &search{filter: filter, floor: cursor}
	if filter.Since.Unix() > 0 {
		s.floor = max(cursor, filter.Since.UnixNano()-1) // an event is stamped after its own time
	}
	r.mu.Lock()
	r.stamp = max(r.stamp, time.Now().UnixNano())
	s.Cursor = r.stamp
	r.mu.Unlock()
	stems, err := r.stems(filter.Namespace)
	for _, stem := range stems {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = r.searchFiles(s, filepath.Join(r.Dir, stem))
		}
	}
	s.trim()
	s.Events = make([]*Event, len(s.found))
	for i, m := range s.found {
		s.Events[len(s.found)-1-i] = m.event
	}
	return &s.Page, err
}

func (r *Recent) stems(namespace string) (stems []string, err error) {
	if namespace != "" {
		return []string{authz.QuotaOwner(namespace)}, authz.CheckNamespaceName(authz.QuotaOwner(namespace))
	}
	entries, err := os.ReadDir(r.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		stems = append(stems, strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name())))
	}
	slices.Sort(stems)
	return slices.Compact(stems), err
}

func (r *Recent) searchFiles(s *search, stem string) (err error) {
	var files []*os.File
	r.mu.Lock() // or one could take the other's place in between
	for _, suffix := range []string{currentSuffix, previousSuffix} {
		if file, failure := os.Open(stem + suffix); failure == nil {
			files = append(files, file)
		} else if !errors.Is(failure, fs.ErrNotExist) {
			err = failure
		}
	}
	r.mu.Unlock()
	for _, file := range files {
		err = errors.Join(err, s.read(file), file.Close())
	}
	return err
}

// read takes the lines of a file from its end, as far back as the floor.
func (s *search) read(file *os.File) error {
	const clockTick = int64(2 * time.Second) // a file's time is coarser than a stamp
	info, err := file.Stat()
	if err != nil || info.ModTime().UnixNano()+clockTick < s.floor {
		return err
	}
	data := make([]byte, min(info.Size(), maxRecentFile))
	if _, err := io.ReadFull(file, data); err != nil {
		return err
	}
	var oldest int64
	for len(data) > 0 {
		start := max(0, bytes.LastIndexByte(data, '\n'))
		digits, text, _ := bytes.Cut(bytes.TrimSpace(data[start:]), []byte(" "))
		data = data[:start]
		stamp, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil || len(text) == 0 || stamp > s.Cursor {
			continue
		}
		if stamp <= s.floor {
			return nil
		}
		oldest = stamp
		if e, err := decode(text, 0); err == nil && s.filter.Matches(e) {
			s.found = append(s.found, match{stamp, len(text), e})
			s.size += len(text)
		}
		if s.size > 2*maxPage {
			s.trim()
		}
	}
	if from := time.Unix(0, oldest); strings.HasSuffix(file.Name(), previousSuffix) && oldest > 0 && from.After(s.KeptFrom) {
		s.KeptFrom = from
	}
	return nil
}

// trim keeps the newest matches that fit a page, the newest first, and raises the floor to them.
func (s *search) trim() {
	slices.SortFunc(s.found, func(a, b match) int { return cmp.Compare(b.stamp, a.stamp) })
	for s.size > maxPage {
		last := len(s.found) - 1
		s.floor = s.found[last].stamp
		s.size -= s.found[last].size
		s.found = slices.Delete(s.found, last, last+1)
		s.Cut = true
	}
}

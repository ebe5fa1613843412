// Package journal makes work of several steps survive a crash. Before its first step the work
// writes an entry, and after its last it removes the entry. An entry that a dead process left is
// handed to the function that finishes or undoes that kind of work.
//
// An entry is one file, which its process keeps locked. So several processes can share a folder:
// each takes only the entries of those that have died.
package journal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A file is named KIND.RANDOM and one of these. Only a whole file gets the second.
const (
	draftSuffix = ".draft"
	entrySuffix = ".json"
)

// Journal is a folder of entries. It is safe for concurrent use.
type Journal struct {
	dir string

	mu     sync.Mutex
	repair map[string]func(context.Context, []byte) error // by kind
}

// New returns the journal of a state folder. Its own folder there is made with the first entry.
func New(stateDir string) *Journal {
	return &Journal{dir: filepath.Join(stateDir, "journal"), repair: map[string]func(context.Context, []byte) error{}}
}

// Operation is one kind of work. T holds what it takes to finish or undo it, and is stored as
// JSON, so later versions must still read it.
type Operation[T any] struct {
	journal *Journal
	kind    string
}

// Register names a kind of work and the function that finishes or undoes it. That function must be
// right wherever the work stopped, even before its first step, and when it is called again.
func Register[T any](j *Journal, kind string, repair func(context.Context, T) error) Operation[T] {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.repair[kind] = func(ctx context.Context, data []byte) error {
		var work T
		if err := json.Unmarshal(data, &work); err != nil {
			return err
		}
		return repair(ctx, work)
	}
	return Operation[T]{j, kind}
}

// Entry is work under way. Its holder calls Done or Abandon.
type Entry struct {
	file *os.File
	path string
}

// Begin records work on disk. If it fails, the work must not start.
func (o Operation[T]) Begin(work T) (*Entry, error) {
	data, err := json.Marshal(work)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(o.journal.dir, 0o700); err != nil {
		return nil, err
	}
	name := filepath.Join(o.journal.dir, o.kind+"."+rand.Text())
	file, err := os.OpenFile(name+draftSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	entry := &Entry{file, name + entrySuffix}
	if err := entry.publish(data); err != nil {
		_ = os.Remove(file.Name())
		entry.Done()
		return nil, fmt.Errorf("writing to the journal: %w", err)
	}
	return entry, nil
}

// publish gives the file its final name only once it is locked, whole and on disk.
func (e *Entry) publish(data []byte) error {
	if err := syscall.Flock(int(e.file.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if _, err := e.file.Write(data); err != nil {
		return err
	}
	if err := e.file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(e.file.Name(), e.path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(e.path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Done removes the entry, as the work is finished or undone.
func (e *Entry) Done() {
	_ = os.Remove(e.path) // an entry that stays is repaired, which is harmless
	e.Abandon()
}

// Abandon leaves the entry to [Journal.Recover], as if the process had died. It is for work that
// cannot go on now, or whose outcome is not known. After Done it does nothing.
func (e *Entry) Abandon() { _ = e.file.Close() }

// Recover repairs the work of each entry that no live process holds. An entry whose repair fails
// stays for the next call.
func (j *Journal) Recover(ctx context.Context) error {
	files, err := os.ReadDir(j.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if failure := j.recoverFile(ctx, file.Name()); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", filepath.Join(j.dir, file.Name()), failure))
		}
	}
	return err
}

func (j *Journal) recoverFile(ctx context.Context, name string) error {
	path := filepath.Join(j.dir, name)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if !takeAbandoned(file) {
		return nil
	}
	data, err := io.ReadAll(file)
	switch {
	case err != nil:
		return err
	case strings.HasSuffix(name, draftSuffix) && len(data) == 0 && isNew(file):
		return nil // its process may be about to lock it
	case strings.HasSuffix(name, draftSuffix):
		return os.Remove(path) // the work never started
	}
	kind, _, _ := strings.Cut(name, ".")
	j.mu.Lock()
	repair := j.repair[kind]
	j.mu.Unlock()
	if repair == nil {
		return fmt.Errorf("this version knows no work of the kind %q", kind)
	}
	if err := repair(ctx, data); err != nil {
		return err
	}
	return os.Remove(path)
}

func isNew(file *os.File) bool {
	info, err := file.Stat()
	return err != nil || time.Since(info.ModTime()) < time.Minute
}

// takeAbandoned locks an entry's file, and reports whether its process ended without finishing it.
func takeAbandoned(file *os.File) bool {
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil { // its process is alive
		return false
	}
	_, err := os.Stat(file.Name()) // it may have finished before the lock was taken
	return err == nil
}

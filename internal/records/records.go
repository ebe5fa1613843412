// Package records keeps, in the state folder, what the daemon has no place for.
package records

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// Read decodes the record in one file. If there is none, the error is [fs.ErrNotExist].
func Read[T any](path string) (record T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return record, err
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, fmt.Errorf("%s: %w", path, err)
	}
	return record, nil
}

// Write replaces the file in one step, and makes its folder. Only this account can read them.
func Write(path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, append(data, '\n'), 0o600)
}

// Folder has one JSON file for each key. It is made with the first record.
type Folder[T any] struct{ Dir string }

func (r Folder[T]) path(key string) string {
	return filepath.Join(r.Dir, fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(key))))
}

// Get returns nil if there is no record.
func (r Folder[T]) Get(key string) (*T, error) { return r.read(r.path(key)) }

func (r Folder[T]) read(path string) (*T, error) {
	record, err := Read[T](path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &record, nil
}

// Put replaces the record in one step.
func (r Folder[T]) Put(key string, record T) error { return Write(r.path(key), record) }

// Remove succeeds if there is no record.
func (r Folder[T]) Remove(key string) error {
	if err := os.Remove(r.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// All returns those that can be read, and the errors of the others.
func (r Folder[T]) All() (list []T, err error) {
	files, _ := os.ReadDir(r.Dir) // there is no folder before the first record
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".json" || file.Name()[0] == '.' {
			continue
		}
		record, failure := r.read(filepath.Join(r.Dir, file.Name()))
		err = errors.Join(err, failure)
		if record != nil {
			list = append(list, *record)
		}
	}
	return list, err
}

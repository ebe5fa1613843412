package namespace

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

// records is a folder in the state folder with one JSON file for each key. They hold what the daemon
// has no place for, and never decide whose an object is.
type records[T any] struct{ dir string }

func (r records[T]) path(key string) string {
	return filepath.Join(r.dir, fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(key))))
}

// get returns nil if there is no record.
func (r records[T]) get(key string) (*T, error) { return r.read(r.path(key)) }

func (r records[T]) read(path string) (*T, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	record := new(T)
	if err := json.Unmarshal(data, record); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return record, nil
}

func (r records[T]) put(key string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(r.path(key), data, 0o600)
}

func (r records[T]) remove(key string) error {
	if err := os.Remove(r.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// all returns those that can be read, and the errors of the others.
func (r records[T]) all() (list []T, err error) {
	files, _ := os.ReadDir(r.dir) // there is no folder before the first record
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".json" || file.Name()[0] == '.' {
			continue
		}
		record, failure := r.read(filepath.Join(r.dir, file.Name()))
		err = errors.Join(err, failure)
		if record != nil {
			list = append(list, *record)
		}
	}
	return list, err
}

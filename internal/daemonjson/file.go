//go:build !windows

// Package daemonjson adds keys to dockerd's configuration file. It changes no key that is there, and
// adds none that is also a flag of the daemon, which would then refuse to start.
package daemonjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/atomicwriter"
)

// Line is one key with its value.
type Line struct {
	// Key is a path, with dots between the keys of nested objects.
	Key string
	// Value is a string or a bool.
	Value any
	// Flag is the daemon's flag for the same setting, if it has one.
	Flag string
}

func (l Line) String() string { return fmt.Sprintf("%s: %#v", l.Key, l.Value) }

// object keeps its values as they were written, so that no number is rounded.
type object map[string]json.RawMessage

// File is a daemon.json with the keys that have been added since it was read.
type File struct {
	// Path is where any symlink leads.
	Path string

	flags    Flags
	original []byte
	info     fs.FileInfo // nil if there was no file
	keys     object
}

// Open reads the file, which need not exist, of a daemon with these flags.
func Open(path string, flags Flags) (*File, error) {
	f := &File{Path: path, flags: flags}
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if f.Path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	if f.info, err = os.Stat(f.Path); err != nil {
		return nil, err
	}
	if !f.info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", f.Path)
	}
	if f.original, err = os.ReadFile(f.Path); err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(f.original)) > 0 {
		if err := json.Unmarshal(f.original, &f.keys); err != nil {
			return nil, fmt.Errorf("%s is not a JSON object, so correct it first: %w", f.Path, err)
		}
	}
	return f, nil
}

// Setting returns the plain value of a top-level key, or of the flag of that name. It is empty if neither is set.
func (f *File) Setting(key string) string {
	return cmp.Or(strings.Trim(string(f.keys[key]), `"`), f.flags[key])
}

// Add adds the lines that are missing. If none is, or if the file or a flag sets one otherwise, it adds
// none and says why.
func (f *File) Add(lines ...Line) error {
	keys := f.keys
	missing := false
	for _, line := range lines {
		if _, given := f.flags[line.Flag]; given {
			return fmt.Errorf("the daemon runs with the flag --%s, and does not start if the file sets the same", line.Flag)
		}
		value, err := json.Marshal(line.Value)
		if err != nil {
			return err
		}
		var old json.RawMessage
		keys, old, err = keys.with(strings.Split(line.Key, "."), value)
		switch {
		case err != nil:
			return fmt.Errorf("the file has no place for %s: %w", line.Key, err)
		case old == nil:
			missing = true
		case !bytes.Equal(old, value):
			return fmt.Errorf("the file sets %s to %s, which stays; for %s, take that key out first", line.Key, old, line)
		}
	}
	if !missing {
		return errors.New("the file has it already")
	}
	f.keys = keys
	return nil
}

// with returns a copy that has value at path. If something is there, that stays and is returned as old.
func (o object) with(path []string, value json.RawMessage) (_ object, old json.RawMessage, err error) {
	present := o[path[0]]
	if len(path) == 1 && present != nil {
		return o, present, nil
	}
	if len(path) > 1 {
		var inner object
		if present != nil {
			if err := json.Unmarshal(present, &inner); err != nil {
				return nil, nil, err
			}
		}
		inner, old, err = inner.with(path[1:], value)
		if err != nil || old != nil {
			return o, old, err
		}
		value = inner.text()
	}
	changed := object{}
	maps.Copy(changed, o)
	changed[path[0]] = value
	return changed, nil, nil
}

func (o object) text() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(o) // every value is valid JSON
	return text.Bytes()
}

// Text is what Save would write. Its keys are sorted.
func (f *File) Text() []byte { return f.keys.text() }

// Save replaces the file in one step, with its mode and owner. It first copies any that was there,
// and returns the path of that copy. It refuses if the file has changed since it was read.
func (f *File) Save() (backup string, err error) {
	now, err := os.ReadFile(f.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if !bytes.Equal(now, f.original) {
		return "", errors.New("someone else has changed it since it was read")
	}
	if f.info == nil {
		if err := os.MkdirAll(filepath.Dir(f.Path), 0o755); err != nil {
			return "", err
		}
		return "", atomicwriter.WriteFile(f.Path, f.Text(), 0o644)
	}
	backup, err = f.writeBeside(".backup-"+time.Now().Format("20060102")+"-*", f.original)
	if err != nil {
		return "", err
	}
	next, err := f.writeBeside(".new-*", f.Text())
	if err != nil {
		return "", err
	}
	if err := os.Rename(next, f.Path); err != nil {
		return "", errors.Join(err, os.Remove(next))
	}
	return backup, nil
}

// writeBeside makes a new file with the mode and owner of this one, which may hold a proxy's password.
func (f *File) writeBeside(suffix string, data []byte) (path string, err error) {
	file, err := os.CreateTemp(filepath.Dir(f.Path), filepath.Base(f.Path)+suffix)
	if err != nil {
		return "", err
	}
	owner := f.info.Sys().(*syscall.Stat_t)
	_, err = file.Write(data)
	err = errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)), file.Chmod(f.info.Mode().Perm()), file.Sync(), file.Close())
	if err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

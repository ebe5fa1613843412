package filesync

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const trashTime = 7 * 24 * time.Hour

// trash keeps the local files that the mirror has overwritten or deleted, in one folder for each day.
//
// Every version that the user wrote is kept. Of those that a container wrote, and a database writes
// many, it keeps each deleted one and each file's first overwritten one of the day, up to limit bytes a day.
type trash struct {
	dir   string
	limit int64

	day         string
	used        int64
	overwritten map[string]bool
}

// expire begins a new day if one is due, and then deletes the days that ended over a week ago.
func (t *trash) expire(now time.Time) {
	today := now.UTC().Format(time.DateOnly)
	if t.day == today {
		return
	}
	t.day, t.used, t.overwritten = today, 0, map[string]bool{}
	days, _ := os.ReadDir(t.dir) // there may be no trash yet
	for _, day := range days {
		began, err := time.Parse(time.DateOnly, day.Name())
		if err == nil && now.Sub(began) > trashTime+24*time.Hour {
			_ = os.RemoveAll(filepath.Join(t.dir, day.Name())) // tomorrow is another try
		}
	}
}

// wants reports whether to keep a version that a container wrote.
func (t *trash) wants(p string, size int64, overwritten bool) bool {
	const block = 4096
	if overwritten && t.overwritten[p] || t.used+size+block > t.limit {
		return false
	}
	t.used += size + block
	t.overwritten[p] = overwritten
	return true
}

// put moves the file temp, which was at p, into the trash.
func (t *trash) put(f *folder, temp, p string) error {
	dir := filepath.Join(t.dir, t.day, filepath.FromSlash(strings.TrimPrefix(parent(p), FilesDir)))
	if len(dir) > 700 || os.MkdirAll(dir, 0o700) != nil { // macOS allows a path of 1024 bytes
		dir = filepath.Join(t.dir, t.day)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	// Nobody can guess the name, so no later path leads through a link in the trash.
	name := filepath.Join(dir, uniqueName(baseName(p), "~"))
	if os.Rename(filepath.Join(f.native, temp), name) == nil {
		return nil
	}
	if err := copyOut(f, temp, name); err != nil {
		return err
	}
	return f.Remove(temp)
}

// copyOut copies a file or link to another file system.
func copyOut(f *folder, temp, name string) error {
	e := f.look(temp)
	if e.kind == kindLink {
		return os.Symlink(e.target, name)
	}
	file, _, err := f.openFile(temp, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	duplicate, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(duplicate, file)
	if err = errors.Join(err, duplicate.Close()); err != nil {
		_ = os.Remove(name) // a part must not pass for the whole
	}
	return err
}

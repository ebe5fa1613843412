package filesync

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// errNotEmpty says that a folder stays, because it holds something new or ignored.
var errNotEmpty = errors.New("the folder is not empty")

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// openFile opens a regular file, and never what a link of that name leads to.
func (f *folder) openFile(name string, flag int) (*os.File, fs.FileInfo, error) {
	named, err := f.Lstat(name)
	if err != nil || !named.Mode().IsRegular() {
		return nil, nil, errChanged
	}
	file, err := f.OpenFile(name, flag|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, errChanged
	}
	if err != nil {
		return nil, nil, err
	}
	opened, err := file.Stat()
	if err != nil || !opened.Mode().IsRegular() || !os.SameFile(named, opened) {
		_ = file.Close()
		return nil, nil, errChanged
	}
	return file, opened, nil
}

// open opens a file for reading, once any further write is sure to change the entry that it returns.
func (t *tree) open(p string) (*os.File, entry, error) {
	f, err := t.folderOf(p, false)
	if err != nil {
		return nil, entry{}, err
	}
	file, info, err := f.openFile(baseName(p), os.O_RDONLY)
	if err != nil {
		return nil, entry{}, err
	}
	e := entryOf(info)
	time.Sleep(unsettled(e.change))
	// The writer may have gone on, and half of a file is of no use to anybody.
	info, err = file.Stat()
	if err == nil && entryOf(info) != e {
		e = entryOf(info)
		time.Sleep(unsettled(e.change))
	}
	return file, e, nil
}

// readChunks passes the first size bytes of a file to use, if that is not nil, and returns their digest.
func readChunks(file *os.File, size int64, use func([]byte) error) (digest, error) {
	buffer := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(buffer)
	sum := sha256.New()
	for offset := int64(0); offset < size; offset += chunkSize {
		chunk := buffer[:min(chunkSize, size-offset)]
		_, err := file.ReadAt(chunk, offset)
		if errors.Is(err, io.EOF) {
			return digest{}, errChanged
		}
		if err == nil && use != nil {
			err = use(chunk)
		}
		if err != nil {
			return digest{}, err
		}
		sum.Write(chunk)
	}
	return digestOf(sum), nil
}

// digest reads the file at p.
func (t *tree) digest(p string) (entry, digest, error) {
	file, e, err := t.open(p)
	if err != nil {
		return entry{}, digest{}, err
	}
	defer file.Close()
	sum, err := readChunks(file, e.size, nil)
	return e, sum, err
}

func (t *tree) tempName() string { return t.temp + rand.Text()[:10] }

// isLeftOver reports whether name is a temporary one that a killed process left. Another end's, such as
// that of a sandbox with the same folder, may still be in use unless it is old.
func (t *tree) isLeftOver(f *folder, name string) bool {
	if !strings.HasPrefix(name, tempPrefix) {
		return false
	}
	e := f.look(name)
	return e.kind != kindNone && strings.HasPrefix(name, t.temp) || e.kind == kindFile && time.Since(time.Unix(0, e.change)) > t.abandonedAfter
}

// stage makes a new file, folder or link under a temporary name. A file's content comes from fill.
func (t *tree) stage(f *folder, e entry, fill func(*os.File) error) (temp string, err error) {
	temp = t.tempName()
	switch e.kind {
	case kindDir:
		return temp, f.Mkdir(temp, e.mode)
	case kindLink:
		return temp, f.Symlink(filepath.FromSlash(e.target), temp)
	}
	file, err := f.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, e.mode)
	if err != nil {
		return "", err
	}
	err = errors.Join(fill(file), file.Close())
	if err == nil {
		err = f.setModTime(temp, e.modTime)
	}
	if err != nil {
		_ = f.Remove(temp)
	}
	return temp, err
}

// setModTime gives a file the time of its original, but never one that the next write could give it too.
func (f *folder) setModTime(name string, modTime int64) error {
	if unsettled(modTime) > 0 {
		modTime -= int64(time.Microsecond)
	}
	return f.Chtimes(name, time.Time{}, time.Unix(0, modTime))
}

// renameNew renames, unless the new name is taken.
func (f *folder) renameNew(from, to string) error {
	err := f.renameAtomically(from, to, false)
	if errors.Is(err, errors.ErrUnsupported) {
		err = fs.ErrExist
		if f.look(to).kind == kindNone {
			err = f.Rename(from, to)
		}
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return errChanged
	}
	return err
}

// keep renames from to a new conflict name for name, and returns that.
func (t *tree) keep(f *folder, from, name string) (string, error) {
	kept := conflictName(name)
	if err := f.renameNew(from, kept); err != nil {
		return "", err
	}
	t.watcher.mark(f.path + "/" + kept)
	return kept, nil
}

// replace puts the staged temp, or nothing if that is "", in the place of name, which must still hold
// old. It returns the new entry. If old is written at the last moment, or the trash cannot take it, it is
// kept under the name kept.
func (t *tree) replace(f *folder, name string, old entry, temp string) (placed entry, kept string, err error) {
	if temp != "" {
		placed = f.look(temp)
	}
	aside, err := t.swap(f, name, old, temp)
	if err != nil {
		if temp != "" {
			_ = f.Remove(temp)
		}
		return entry{}, "", err
	}
	placed = t.confirm(f, name, placed)
	if aside == "" || f.look(aside).sameData(old) && t.side.discard(f, aside, f.path+"/"+name) == nil {
		return placed, "", nil
	}
	kept, err = t.keep(f, aside, name)
	return placed, kept, err
}

// swap does the renames of replace, and returns the temporary name that the old version now has.
func (t *tree) swap(f *folder, name string, old entry, temp string) (aside string, err error) {
	if old.kind != kindNone && !f.look(name).same(old) {
		return "", errChanged
	}
	switch old.kind {
	case kindNone:
	case kindDir:
		// The slash keeps a file that has just taken the name from being removed.
		err = f.Remove(name + "/")
		if errors.Is(err, fs.ErrExist) {
			return "", errNotEmpty
		}
	default:
		if temp != "" {
			err = f.renameAtomically(name, temp, true)
			if !errors.Is(err, errors.ErrUnsupported) {
				return temp, err
			}
		}
		aside = t.tempName()
		err = f.renameNew(name, aside)
	}
	if err != nil || temp == "" {
		return aside, err
	}
	return aside, f.renameNew(temp, name)
}

// confirm indexes a name that was just given the entry want, and returns the entry to agree on.
func (t *tree) confirm(f *folder, name string, want entry) entry {
	now := f.look(name)
	t.set(f, name, now)
	switch {
	case want.kind != kindFile:
		return want
	case now.sameData(want):
		return now
	}
	return want.doubted()
}

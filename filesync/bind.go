package filesync

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/docker/go-units"
	"github.com/moby/sys/atomicwriter"
	"golang.org/x/text/unicode/norm"
)

// ErrRefused is in the error for a path that is not synchronized as a matter of rule.
var ErrRefused = errors.New("not synchronized")

// Bind is a folder or a single file that is synchronized.
type Bind struct {
	// Path is the native path, without symbolic links, and in the letter case that it has on disk.
	Path string `json:"path"`
	// Subpath is its path in the mirror.
	Subpath  string `json:"subpath"`
	File     bool   `json:"file,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

func (b Bind) kind() kind {
	if b.File {
		return kindFile
	}
	return kindDir
}

func (b Bind) covers(p string) bool { return p == b.Subpath || !b.File && below(p, b.Subpath) }

// native returns the native path of p, which is within the bind.
func (b Bind) native(p string) string { return b.Path + filepath.FromSlash(p[len(b.Subpath):]) }

// Ignored reports whether an IgnoreFile in or above the bind leaves it out.
func (b Bind) Ignored() bool {
	s := newScope()
	return s.readAbove(b) == nil && s.ignores(b.Subpath)
}

// outermost returns the widest bind that covers p. With writable, only those that are not read-only count.
func outermost(binds []Bind, p string, writable bool) (Bind, bool) {
	for _, b := range binds {
		if b.covers(p) && (!writable || !b.ReadOnly) {
			return b, true
		}
	}
	return Bind{}, false
}

func refusal(native, reason string) error {
	return fmt.Errorf("%s is %w: %s", native, ErrRefused, reason)
}

// Locate returns the bind that Add would make of an absolute path, which need not exist yet. It gives
// the refusals that need no walk through the tree, and remembers nothing.
func (l *Local) Locate(native string) (Bind, error) {
	if !filepath.IsAbs(native) {
		return Bind{}, fmt.Errorf("%q is not an absolute path", native)
	}
	resolved, err := l.resolve(filepath.Clean(native))
	if err != nil {
		return Bind{}, err
	}
	subpath, err := MirrorPath(thisOS, resolved)
	if err != nil {
		return Bind{}, err
	}
	info, err := os.Lstat(resolved)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Bind{}, err
	}
	exists := err == nil
	b := Bind{Path: resolved, Subpath: subpath, File: exists && !info.IsDir()}
	switch {
	case resolved == filepath.Dir(resolved) || exists && holds(info, l.options.Home):
		return Bind{}, refusal(native, "it is your home folder, a folder above it or a whole drive. Bind the project's folder")
	case exists && holds(info, l.dir) || inside(resolved, l.dir):
		return Bind{}, refusal(native, "dockgate keeps its own state in "+l.dir)
	case b.File && !info.Mode().IsRegular():
		return Bind{}, refusal(native, "it is not a file or a folder")
	case slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(dir string) bool { return within(resolved, dir) }) &&
		!below(resolved, "/dev/shm"):
		return Bind{}, refusal(native, "it belongs to this machine's kernel")
	case !utf8.ValidString(subpath) || !validPath(subpath):
		return Bind{}, refusal(native, "its name is too long, or is not UTF-8")
	}
	return b, nil
}

// holds reports whether a folder is native, or lies above it.
func holds(dir fs.FileInfo, native string) bool {
	resolved, err := filepath.EvalSymlinks(native)
	if err == nil {
		native = resolved
	}
	for ; native != filepath.Dir(native); native = filepath.Dir(native) {
		info, err := os.Stat(native)
		if err == nil && os.SameFile(dir, info) {
			return true
		}
	}
	return false
}

func inside(native, dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && holds(info, native)
}

// resolve follows the links in as much of a path as exists.
func (l *Local) resolve(native string) (string, error) {
	if native == filepath.Dir(native) {
		return native, nil
	}
	dir, err := l.resolve(filepath.Dir(native))
	if err != nil {
		return "", err
	}
	named := filepath.Join(dir, filepath.Base(native))
	_, err = os.Lstat(named)
	if errors.Is(err, fs.ErrNotExist) {
		return named, nil
	}
	resolved, err := filepath.EvalSymlinks(named)
	if err != nil {
		return "", err
	}
	if thisOS == "darwin" { // on Windows, EvalSymlinks has done it
		resolved = spelledOnDisk(resolved, dir)
	}
	return resolved, l.checkLink(named, resolved)
}

// checkLink refuses a link that the mirror could have made, if it leads out of its bound folder. It can
// do so through a link of the user's, and the next bind would then upload what the server chose.
func (l *Local) checkLink(named, resolved string) error {
	target, _ := os.Readlink(named) // empty if it is no link
	p, _ := MirrorPath(thisOS, named)
	to, _ := MirrorPath(thisOS, resolved)
	b, writable := outermost(l.currentBinds(), p, true)
	if writable && staysInside(p, filepath.ToSlash(target), b.Subpath) && !b.covers(to) {
		return refusal(named, "it leads out of "+b.Path+" through another link. Bind "+resolved+" if you mean that")
	}
	return nil
}

// spelledOnDisk gives each name in a path the spelling that its folder lists. The path known is right already.
func spelledOnDisk(native, known string) string {
	if native == known || native == filepath.Dir(native) {
		return native
	}
	dir := spelledOnDisk(filepath.Dir(native), known)
	name := filepath.Base(native)
	spelled := name
	entries, _ := os.ReadDir(dir) // the name stays as it is in a folder that cannot be listed
	for _, e := range entries {
		if e.Name() == name {
			return filepath.Join(dir, name)
		}
		if strings.EqualFold(norm.NFC.String(e.Name()), norm.NFC.String(name)) {
			spelled = e.Name()
		}
	}
	return filepath.Join(dir, spelled)
}

// Add starts to synchronize a folder or a file, which must exist. It needs no session. A path that has
// been added as writable stays so until Drop. A folder that is ignored exists in the mirror, but nothing
// in it travels.
func (l *Local) Add(native string, readOnly bool) (Bind, error) {
	b, err := l.Locate(native)
	if err != nil {
		return Bind{}, err
	}
	if _, err := os.Lstat(b.Path); err != nil {
		return Bind{}, err
	}
	if err := l.admit(b); err != nil {
		return Bind{}, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	binds := slices.Clone(l.binds)
	i, known := slices.BinarySearchFunc(binds, b.Subpath, func(b Bind, p string) int { return strings.Compare(b.Subpath, p) })
	b.ReadOnly = readOnly && (!known || binds[i].ReadOnly)
	if known {
		binds[i] = b
	} else {
		binds = slices.Insert(binds, i, b)
	}
	return b, l.setBinds(binds)
}

// admit refuses an ignored file, and a tree that is too large.
func (l *Local) admit(b Bind) error {
	s := newScope()
	if err := s.readAbove(b); err != nil {
		return err
	}
	ignored := s.ignores(b.Subpath)
	if ignored && b.File {
		return refusal(b.Path, IgnoreFile+" leaves it out")
	}
	if _, covered := outermost(l.currentBinds(), b.Subpath, false); covered || ignored {
		return nil
	}
	var files, bytes int64
	return filepath.WalkDir(b.Path, func(native string, e fs.DirEntry, unreadable error) error {
		p := b.Subpath + filepath.ToSlash(native[len(b.Path):])
		switch {
		case unreadable != nil && p == b.Subpath:
			return unreadable
		case unreadable != nil, e.IsDir() && s.skips(p):
			return filepath.SkipDir
		case s.skips(p):
			return nil
		}
		files++
		if e.IsDir() {
			return s.read(p, native)
		}
		info, err := e.Info()
		if err == nil {
			bytes += info.Size()
		}
		return l.checkSize(b, files, bytes)
	})
}

func (l *Local) checkSize(b Bind, files, bytes int64) error {
	if files <= l.options.MaxFiles && bytes <= l.options.MaxBytes {
		return nil
	}
	const reason = "the limit for a bind is %d files and %s. List what containers do not need in %s"
	return refusal(b.Path, fmt.Sprintf(reason, l.options.MaxFiles, units.BytesSize(float64(l.options.MaxBytes)), IgnoreFile))
}

// Drop stops synchronizing the bind with this Path. It deletes nothing on either side, and a later Add
// goes on from the state on which they last agreed.
func (l *Local) Drop(native string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.setBinds(slices.DeleteFunc(slices.Clone(l.binds), func(b Bind) bool { return b.Path == native }))
}

func (l *Local) setBinds(binds []Bind) error {
	if l.closed.Err() != nil {
		return ErrClosed
	}
	if slices.Equal(binds, l.binds) {
		return nil
	}
	encoded, err := json.Marshal(binds)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(l.bindsFile(), encoded, 0o600); err != nil {
		return err
	}
	l.binds = binds
	signal(l.wake)
	return nil
}

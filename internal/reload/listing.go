package reload

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// settleTime is how long a file or folder must have been still to count as at rest. It is longer
// than a tick of the clock that dates files, so any later change shows in the modification time.
const settleTime = 20 * time.Millisecond

// version tells one state of a file or folder from the next. That of a missing one is zero.
type version struct {
	inode          uint64
	size, modified int64
	mode           fs.FileMode
}

func versionOf(path string) version {
	info, err := os.Stat(path)
	if err != nil {
		return version{}
	}
	return version{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano(), info.Mode()}
}

// unknown equals no version that a file or folder can have.
var unknown = version{size: -1}

// entry is a name in a watched folder, as events give it.
type entry struct {
	watch int
	name  string
}

type listedFile struct {
	version
	entry   entry
	writing bool // a program has changed it, and not yet closed it
}

// listing is the state of some paths at one moment. It does not change once made.
type listing struct {
	roots   []string
	files   map[string]listedFile
	folders map[string]version // and the roots that are missing, which may come to be folders
	// unsettled is how long it takes until the newest change is settleTime old.
	unsettled time.Duration

	watcher *watcher        // may be nil
	visited map[uint64]bool // the folders above the one being listed, by inode, so that a loop of links ends
}

// list watches each folder before it reads it, so that no change falls between the two.
func list(roots []string, w *watcher) *listing {
	l := &listing{roots: roots, files: map[string]listedFile{}, folders: map[string]version{}, watcher: w, visited: map[uint64]bool{}}
	for _, root := range roots {
		root = filepath.Clean(root)
		l.watchParent(root)
		if versionOf(root) == (version{}) {
			l.folders[root] = version{}
		}
		l.add(root, l.entryOfTarget(root))
	}
	return l
}

func (l *listing) add(path string, at entry) {
	now := versionOf(path)
	if now == (version{}) {
		return // the load reports what it cannot read
	}
	if !now.mode.IsDir() {
		l.noteAge(now)
		l.files[path] = listedFile{now, at, l.watcher.isWriting(at, path)}
		return
	}
	// A folder counts as changed if it comes, goes or is closed, and not for its hidden files.
	l.files[path] = listedFile{version: version{mode: now.mode}}
	l.folders[path] = now
	if l.noteAge(now) { // it could change again and keep this version
		l.folders[path] = unknown
	}
	if !l.visited[now.inode] {
		l.visited[now.inode] = true
		l.addChildren(path)
		delete(l.visited, now.inode)
	}
}

func (l *listing) addChildren(folder string) {
	watch := l.watcher.add(folder)
	children, _ := os.ReadDir(folder) // the load reports what it cannot read
	for _, child := range children {
		path := filepath.Join(folder, child.Name())
		switch {
		case strings.HasPrefix(child.Name(), "."): // editors' and Kubernetes' working files
		case child.Type() == fs.ModeSymlink:
			l.add(path, l.entryOfTarget(path))
		default:
			l.add(path, entry{watch, child.Name()})
		}
	}
}

// noteAge reports whether v is too new to be at rest.
func (l *listing) noteAge(v version) bool {
	age := time.Since(time.Unix(0, v.modified)).Abs()
	l.unsettled = max(l.unsettled, settleTime-age)
	return age < settleTime
}

// entryOfTarget follows symbolic links, and watches the folder where they end.
func (l *listing) entryOfTarget(path string) entry {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return entry{}
	}
	return entry{l.watcher.add(filepath.Dir(target)), filepath.Base(target)}
}

// watchParent watches the nearest folder above path that exists, to see path come and go.
func (l *listing) watchParent(path string) {
	parent := filepath.Dir(path)
	for versionOf(parent) == (version{}) && parent != filepath.Dir(parent) {
		parent = filepath.Dir(parent)
	}
	l.watcher.add(parent)
}

func (l *listing) sameFiles(other *listing) bool {
	return maps.EqualFunc(l.files, other.files, func(a, b listedFile) bool { return a.version == b.version && a.writing == b.writing })
}

func (l *listing) foldersChanged() bool {
	for path, listed := range l.folders {
		if versionOf(path) != listed {
			return true
		}
	}
	return false
}

// whole is a [WholeFunc] for a file that was read after the listing was made. One that was
// replaced by a rename was whole both before and after.
func (l *listing) whole(path string) error {
	before, listed := l.files[filepath.Clean(path)]
	if !listed { // it is newer than the listing
		before.entry = l.entryOfTarget(path)
	}
	// In this order: a writer that has closed the file by now has also changed its version.
	writing := l.watcher.isWriting(before.entry, path)
	now := versionOf(path)
	if writing || now.inode == before.inode && now != before.version {
		return ErrUnfinished
	}
	return nil
}

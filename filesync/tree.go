package filesync

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"
)

// maxEntries bounds the files and folders that one side knows of, and so its memory.
const maxEntries = 400_000

// errChanged says that a path no longer holds what the caller believed.
var errChanged = errors.New("it keeps changing, or its name is taken in another letter case")

// side is what differs between the two ends in how they treat their files.
type side interface {
	// nativeParent and openParent give the folder that holds a root.
	nativeParent(root string) string
	openParent(root string) (*os.Root, error)
	// makeParent makes a folder that a new file needs.
	makeParent(f *folder, name string) error
	// discard takes away the temporary file temp, which was at the path p.
	discard(f *folder, temp, p string) error
	// changed hears of every change to the index.
	changed(p string, before, now entry)
}

// tree is one side's files: an index of them that file events keep up to date, and access to them
// that follows no symbolic link. It is not safe for concurrent use.
type tree struct {
	// abandonedAfter is the age at which another end's temporary file is cleared away.
	abandonedAfter time.Duration

	side    side
	watcher *watcher
	scope   *scope
	roots   []*root
	entries int
	// temp starts the names of this tree's temporary files.
	temp string
	// exactNames is set where the file system may find a file under a name that is not its own.
	exactNames bool
	// chain holds the open folders from a root's parent down to the last one used.
	chain []*folder
}

type root struct {
	path string
	// parent is a node for the folder above, with the root as its only child.
	parent       node
	holder       fs.FileInfo // that folder, when last seen
	files, bytes int64
}

type node struct {
	entry
	children map[string]*node
}

// folder is an open folder. Its methods are only ever given a single name.
type folder struct {
	*os.Root
	path   string
	native string
	root   *root
	node   *node
	file   *os.File // the same folder, once a system call has needed it
	names  []string // sorted, once they have been needed
}

func (f *folder) close() {
	if f.file != nil {
		_ = f.file.Close()
	}
	_ = f.Close()
}

// look returns what is at name now.
func (f *folder) look(name string) entry {
	info, err := f.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return entry{}
	}
	if err != nil {
		return blocked(err)
	}
	e := entryOf(info)
	if e.kind == kindLink {
		target, err := f.Readlink(name)
		if err != nil {
			return blocked(err)
		}
		e.target = filepath.ToSlash(target)
	}
	return e
}

func (f *folder) list() ([]string, error) {
	if f.names != nil {
		return f.names, nil
	}
	file, err := f.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var names []string
	for len(names) <= maxEntries {
		more, err := file.Readdirnames(4096)
		names = append(names, more...)
		if errors.Is(err, io.EOF) {
			slices.Sort(names)
			f.names = names
			return names, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errTooMany
}

var errTooMany = fmt.Errorf("the bound folders hold more than %d files", maxEntries)

// openDir opens a folder in dir. os.Root alone would follow a link that stays inside dir.
func openDir(dir *os.Root, name string) (*os.Root, error) {
	named, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !named.IsDir() {
		return nil, errChanged
	}
	if err != nil {
		return nil, err
	}
	// With the dot, a pipe that has just taken the name is an error, and does not block.
	child, err := dir.OpenRoot(name + "/.")
	if err != nil {
		return nil, err
	}
	opened, err := child.Stat(".")
	if err != nil || !os.SameFile(named, opened) {
		_ = child.Close()
		return nil, errChanged
	}
	return child, nil
}

func (f *folder) enter(name string) (*folder, error) {
	child, err := openDir(f.Root, name)
	if err != nil {
		return nil, err
	}
	native := filepath.Join(f.native, name)
	return &folder{Root: child, path: f.path + "/" + name, native: native, root: f.root, node: f.node.children[name]}, nil
}

func (t *tree) close() {
	t.release(0)
	t.watcher.close()
}

// release closes all but the first n open folders. None stays open between two batches of work.
func (t *tree) release(n int) {
	for _, f := range t.chain[n:] {
		f.close()
	}
	t.chain = t.chain[:n]
}

func (t *tree) rootOf(p string) *root {
	for _, r := range t.roots {
		if within(p, r.path) {
			return r
		}
	}
	return nil
}

// get returns the index's entry for p, or that of a blocked folder above it.
func (t *tree) get(p string) entry {
	r := t.rootOf(p)
	if r == nil {
		return entry{}
	}
	n := &r.parent
	for name := range strings.SplitSeq(p[len(parent(r.path))+1:], "/") {
		n = n.children[name]
		if n == nil {
			return entry{}
		}
		if n.kind == kindBlocked {
			break
		}
	}
	return n.entry
}

// each calls visit with every path in the index.
func (t *tree) each(visit func(p string)) {
	var walk func(dir string, n *node)
	walk = func(dir string, n *node) {
		for name, child := range n.children {
			p := dir + "/" + name
			visit(p)
			walk(p, child)
		}
	}
	for _, r := range t.roots {
		walk(parent(r.path), &r.parent)
	}
}

// folderOf opens the folder that holds p. It passes only through folders that the index has under
// exactly these names, so it never enters one that is ignored. With create, it makes missing ones.
func (t *tree) folderOf(p string, create bool) (*folder, error) {
	r := t.rootOf(p)
	if r == nil {
		return nil, errors.New("it is outside the bound folders")
	}
	dir := parent(p)
	open := 0
	for open < len(t.chain) && t.chain[open].root == r && within(dir, t.chain[open].path) {
		open++
	}
	t.release(open)
	if open == 0 {
		top, err := t.side.openParent(r.path)
		if err != nil {
			return nil, err
		}
		t.chain = append(t.chain, &folder{Root: top, path: parent(r.path), native: t.side.nativeParent(r.path), root: r, node: &r.parent})
	}
	f := t.chain[len(t.chain)-1]
	for f.path != dir {
		name, _, _ := strings.Cut(dir[len(f.path)+1:], "/")
		known := f.node.children[name]
		if known == nil || known.kind != kindDir {
			if !create {
				return nil, errChanged
			}
			if err := t.side.makeParent(f, name); err != nil {
				return nil, err
			}
			t.set(f, name, entry{kind: kindDir})
			t.watcher.mark(f.path + "/" + name)
		}
		child, err := f.enter(name)
		if err != nil {
			return nil, err
		}
		t.chain = append(t.chain, child)
		f = child
	}
	return f, nil
}

// set puts an entry into the index.
func (t *tree) set(f *folder, name string, now entry) {
	t.setNode(f.root, f.node, f.path, name, now)
}

func (t *tree) setNode(r *root, holder *node, dir, name string, now entry) {
	n := holder.children[name]
	if n == nil && now.kind == kindNone || n != nil && n.entry == now {
		return
	}
	p := dir + "/" + name
	if n == nil {
		if holder.children == nil {
			holder.children = map[string]*node{}
		}
		n = &node{}
		holder.children[strings.Clone(name)] = n
		t.entries++
		r.files++
	}
	before := n.entry
	if before.kind == kindDir && now.kind != kindDir {
		for child := range n.children {
			t.setNode(r, n, p, child, entry{})
		}
		t.watcher.remove(p)
	}
	n.entry = now
	r.bytes += now.size - before.size
	if now.kind == kindNone {
		delete(holder.children, name)
		t.entries--
		r.files--
	}
	t.side.changed(p, before, now)
}

// setScope changes what the tree covers. The next refresh scans what is new.
func (t *tree) setScope(s *scope) {
	t.release(0)
	var roots []*root
	for _, r := range t.roots {
		if slices.Contains(s.Roots, r.path) {
			roots = append(roots, r)
		} else {
			t.setNode(r, &r.parent, parent(r.path), baseName(r.path), entry{})
		}
	}
	t.roots = roots
	for _, p := range s.Roots {
		if t.rootOf(p) == nil {
			t.roots = append(t.roots, &root{path: p})
			t.watcher.mark(p)
		}
	}
	if t.scope != nil && !reflect.DeepEqual(t.scope.Ignore, s.Ignore) {
		t.watcher.markAll()
	}
	t.scope = s
}

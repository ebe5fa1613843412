package filesync

import (
	"maps"
	"os"
	"slices"
	"time"
)

// refresh brings the index up to date. With exact, it misses no change made before the call.
func (t *tree) refresh(exact bool) {
	t.release(0)
	defer t.release(0)
	began := time.Now()
	marks, all := t.watcher.take(exact)
	if all || marks == nil {
		marks = map[string]struct{}{}
	}
	for _, r := range t.roots {
		if all || t.moved(r) {
			marks[r.path] = struct{}{}
		}
	}
	for _, p := range slices.Sorted(maps.Keys(marks)) {
		r := t.rootOf(p)
		if r == nil || markedAbove(marks, p, r.path) {
			continue
		}
		f, err := t.folderOf(p, false)
		switch {
		case err == nil && p == r.path:
			t.watcher.add(f.path, f.native)
			t.scan(f, baseName(p))
		case err == nil:
			t.scanMarked(f, baseName(p))
		case p == r.path:
			t.setNode(r, &r.parent, parent(p), baseName(p), blocked(err))
		}
	}
	t.watcher.scanned(time.Since(began), all)
}

// moved reports whether another folder has taken the place of the one that holds r. No event says so.
func (t *tree) moved(r *root) bool {
	before := r.holder
	r.holder, _ = os.Stat(t.side.nativeParent(r.path)) // nil if it is missing
	if before == nil || r.holder == nil {
		return before != nil || r.holder != nil
	}
	return !os.SameFile(before, r.holder) || t.get(r.path).kind == kindNone
}

func markedAbove(marks map[string]struct{}, p, top string) bool {
	for p != top {
		p = parent(p)
		if _, marked := marks[p]; marked {
			return true
		}
	}
	return false
}

// scanMarked scans a name that did not come from the folder's own list.
func (t *tree) scanMarked(f *folder, name string) {
	if t.exactNames && !t.scope.skips(f.path+"/"+name) {
		names, err := f.list()
		if err != nil {
			t.set(f, name, blocked(err))
			return
		}
		if _, listed := slices.BinarySearch(names, name); !listed {
			t.set(f, name, entry{})
			return
		}
	}
	t.scan(f, name)
}

// scan indexes name and all below it.
func (t *tree) scan(f *folder, name string) {
	p := f.path + "/" + name
	if t.isLeftOver(f, name) {
		_ = t.side.discard(f, name, p) // the next scan tries again
	}
	if t.scope.skips(p) || len(p) > maxPath {
		t.set(f, name, entry{})
		return
	}
	now := f.look(name)
	if now.kind != kindDir {
		t.set(f, name, now)
		return
	}
	if err := t.scanDir(f, name, now); err != nil {
		t.set(f, name, blocked(err))
	}
}

func (t *tree) scanDir(f *folder, name string, now entry) error {
	dir, err := f.enter(name)
	if err != nil {
		return err
	}
	defer dir.close()
	// The watch comes before the list, so that no change falls between them.
	t.watcher.add(dir.path, dir.native)
	names, err := dir.list()
	if err != nil {
		return err
	}
	t.set(f, name, now)
	dir.node = f.node.children[name]
	for child := range dir.node.children {
		if _, listed := slices.BinarySearch(names, child); !listed {
			t.set(dir, child, entry{})
		}
	}
	if t.entries+len(names)-len(dir.node.children) > maxEntries {
		return errTooMany
	}
	for _, child := range names {
		t.scan(dir, child)
	}
	return nil
}

package filesync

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
	"slices"
	"strings"
)

var (
	errGone     = errors.New("it is missing on this machine, or is no longer what was bound")
	errReadOnly = errors.New("the bind is read-only")
)

// updateScope reads the binds and their ignore files, and reports whether the scope has changed.
func (s *session) updateScope() bool {
	binds := s.local.currentBinds()
	if !slices.Equal(binds, s.binds) {
		s.binds, s.allDirty = binds, true
	}
	next := newScope()
	broken := map[string]error{}
	for _, b := range binds {
		top, _ := outermost(binds, b.Subpath, false)
		broken[top.Subpath] = cmp.Or(broken[top.Subpath], next.readAbove(b))
	}
	for _, dir := range slices.Sorted(maps.Keys(s.ignoreDirs)) {
		if top, bound := outermost(binds, dir, false); bound {
			broken[top.Subpath] = cmp.Or(broken[top.Subpath], next.read(dir, top.native(dir)))
		}
	}
	s.broken = broken
	for _, b := range binds {
		ignored := next.ignores(b.Subpath)
		nested := slices.ContainsFunc(next.Roots, func(root string) bool { return below(b.Subpath, root) })
		top, _ := outermost(binds, b.Subpath, false)
		switch {
		case ignored && !b.File:
			next.Hollow = append(next.Hollow, b.Subpath)
		case !ignored && !nested && broken[top.Subpath] == nil:
			next.Roots = append(next.Roots, b.Subpath)
		}
	}
	encoded, _ := json.Marshal(next) // it holds only strings
	if bytes.Equal(encoded, s.sentScope) {
		return false
	}
	s.sentScope, s.allDirty = encoded, true
	s.tree.setScope(next)
	return true
}

// checkBinds halts the binds that are missing here or too large, and starts over with those that are
// missing in the mirror. Neither is ever taken for a deletion.
func (s *session) checkBinds() {
	before := s.halted
	s.halted = map[string]error{}
	for _, b := range s.binds {
		r := s.tree.rootOf(b.Subpath)
		isRoot := r != nil && r.path == b.Subpath
		writable, _ := outermost(s.binds, b.Subpath, true)
		if r == nil || !isRoot && writable != b {
			continue
		}
		local, mirror := s.tree.get(b.Subpath), s.remote[b.Subpath]
		var reason error
		switch {
		case local.kind == kindBlocked:
			reason = fmt.Errorf("%w: %s", errGone, local.target)
		case local.kind != b.kind():
			reason = errGone
		case isRoot:
			reason = s.local.checkSize(b, r.files, r.bytes)
		}
		if reason != nil {
			s.halted[b.Subpath] = reason
		}
		s.allDirty = s.allDirty || reason == nil && before[b.Subpath] != nil
		_, dirty := s.dirty[b.Subpath]
		if (dirty || s.allDirty) && mirror.kind != b.kind() && mirror.kind != kindBlocked {
			s.forget(b.Subpath)
		}
	}
}

func (s *session) forget(dir string) {
	for _, p := range s.local.store.paths() {
		if within(p, dir) {
			s.local.store.set(p, record{})
			s.dirty[p] = struct{}{}
		}
	}
}

func (s *session) isHalted(p string) bool {
	for dir := range s.halted {
		if within(p, dir) {
			return true
		}
	}
	return false
}

// problem says why a bind is not up to date.
func (s *session) problem(b Bind) error {
	for _, reasons := range []map[string]error{s.broken, s.halted} {
		for dir, reason := range reasons {
			if reason != nil && within(b.Subpath, dir) {
				return reason
			}
		}
	}
	for p, reason := range s.owed {
		if b.covers(p) {
			return fmt.Errorf("%s: %w", b.native(p), reason)
		}
	}
	return nil
}

// failure is the result of a barrier.
func (s *session) failure() error {
	for _, b := range s.binds {
		err := s.problem(b)
		if err != nil && !errors.Is(err, errGone) {
			return err
		}
	}
	return nil
}

func (s *session) publish() {
	binds := map[string]BindStatus{}
	for _, b := range s.binds {
		var status BindStatus
		if r := s.tree.rootOf(b.Subpath); r != nil && r.path == b.Subpath {
			status.Files, status.Bytes = r.files, r.bytes
		}
		if err := s.problem(b); err != nil {
			status.Error = err.Error()
		}
		binds[b.Subpath] = status
	}
	s.local.update(func(r *report) { r.binds, r.progress = binds, Progress{} })
}

// mayReturn says why the mirror's entry for p must not come back, if it must not.
func (s *session) mayReturn(p string, e entry) error {
	b, writable := outermost(s.binds, p, true)
	switch {
	case !writable:
		return errReadOnly
	case p == b.Subpath && e.kind != b.kind():
		return errors.New("it is the bind itself")
	case inGit(p):
		return errors.New("nothing comes back into .git")
	case e.kind == kindLink && (!staysInside(p, e.target, b.Subpath) || inGit(e.target)):
		return errors.New("it is a link that leads out of the bound folder, or into .git")
	}
	for name := range strings.SplitSeq(p[len(parent(b.Subpath))+1:], "/") {
		if strings.EqualFold(visible(name), IgnoreFile) {
			return errors.New("only you can change " + IgnoreFile)
		}
		if !canHold(thisOS, name) {
			return errors.New("this system does not allow the name")
		}
	}
	return nil
}

func (s *session) nativeParent(root string) string { return filepath.Dir(s.native(root)) }

// openParent refuses a folder that has become a link since it was bound: the mirror may have made that.
func (s *session) openParent(root string) (*os.Root, error) {
	native := s.nativeParent(root)
	resolved, err := filepath.EvalSymlinks(native)
	if err != nil {
		return nil, err
	}
	if resolved != native {
		return nil, fmt.Errorf("%s now leads to %s", native, resolved)
	}
	return os.OpenRoot(native)
}

// makeParent fails if anything has the name, even a folder: it may be an ignored one in another spelling.
func (s *session) makeParent(f *folder, name string) error {
	err := f.Mkdir(name, localMode(s.remote[f.path+"/"+name]))
	if errors.Is(err, fs.ErrExist) {
		return errChanged
	}
	return err
}

func (s *session) discard(f *folder, temp, p string) error {
	old := f.look(temp)
	agreed := s.local.store.get(p)
	overwritten := f.look(baseName(p)).kind != kindNone
	if old.kind == kindDir || agreed.fromMirror && old.sameData(agreed.local) && !s.local.trash.wants(p, old.size, overwritten) {
		return f.Remove(temp)
	}
	return s.local.trash.put(f, temp, p)
}

func (s *session) changed(p string, before, now entry) {
	s.markDirty(p, before, now)
	name := baseName(p)
	if name == IgnoreFile {
		s.ignoreDirs[parent(p)] = true
	}
	if strings.Contains(name, conflictMark) {
		s.noteCopy(p, now.kind != kindNone)
	}
}

package filesync

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// localMode returns the mode of a new local file or folder, before the umask. The user can always
// read and write it, nobody else can write it, and it is never setuid.
func localMode(e entry) fs.FileMode {
	if e.kind == kindFile {
		return e.mode&0o755 | 0o600
	}
	return e.mode&0o755 | 0o700
}

// download carries out jobs that mayReturn has allowed.
func (s *session) download(jobs []*job) error {
	mirror := func(j *job) entry { return j.mirror }
	var files []*job
	for _, j := range deletionsFirst(jobs, mirror) {
		switch {
		case s.remote[j.path].kind != j.mirror.kind: // an upload has changed it
			s.again = true
		case j.mirror.kind != kindFile:
			s.finish(j, s.place(j, nil))
		default:
			err := s.checkRoom(j)
			if err == nil {
				files = append(files, j)
			}
			s.finish(j, err)
		}
	}
	s.begin(files, mirror)
	requests := make([]message, len(files))
	for i, j := range files {
		requests[i] = message{op: opGet, path: j.path}
		if j.local.kind == kindFile && !j.localChanged {
			requests[i].old, requests[i].sum = j.local, j.localSum
		}
	}
	return s.exchange(len(files), func(i int) error { return s.link.send(requests[i]) }, func(i int, first message) error {
		defer s.advance(1, 0)
		return s.receive(files[i], first)
	})
}

func (s *session) finish(j *job, err error) {
	if err != nil {
		s.fail(j, err)
	}
}

// checkRoom refuses what would take the bound folder over its limits.
func (s *session) checkRoom(j *job) error {
	r := s.tree.rootOf(j.path)
	files := r.files
	// The folders that it needs count too.
	for p := j.path; within(p, r.path) && s.tree.get(p).kind == kindNone; p = parent(p) {
		files++
	}
	b, _ := outermost(s.binds, j.path, false)
	return s.local.checkSize(b, files, r.bytes+j.mirror.size-j.local.size)
}

// receive handles the answer to an opGet.
func (s *session) receive(j *job, first message) error {
	switch {
	case first.op == opDone && first.outcome != succeeded:
		s.fail(j, first.err())
		return nil
	case first.entry.kind != kindFile:
		return errProtocol
	case first.op == opDone && j.local.kind == kindFile && !j.localChanged:
		j.mirror = first.entry
		s.agreeOnFile(j)
		return nil
	case first.op != opFile:
		return errProtocol
	}
	j.mirror = first.entry
	body := &content{next: s.next, left: j.mirror.size}
	fill := func(file *os.File) error {
		sum := sha256.New()
		err := body.copyTo(io.MultiWriter(file, sum, progressWriter{s}))
		j.mirrorSum = digestOf(sum)
		return err
	}
	var err error
	if j.local.kind == kindFile && j.localChanged {
		err = s.saveConflict(j, fill)
	} else {
		err = s.place(j, fill)
	}
	if broken := body.finish(); broken != nil {
		return broken
	}
	s.finish(j, err)
	return nil
}

type progressWriter struct{ session *session }

func (w progressWriter) Write(data []byte) (int, error) {
	w.session.advance(0, len(data))
	return len(data), nil
}

// place gives the local side the mirror's version. A file's content comes from fill.
func (s *session) place(j *job, fill func(*os.File) error) error {
	deletes := j.mirror.kind == kindNone
	if !deletes {
		if err := s.checkRoom(j); err != nil {
			return err
		}
	}
	f, err := s.tree.folderOf(j.path, !deletes)
	if err != nil {
		return err
	}
	var temp string
	if !deletes {
		temp, err = s.stage(f, j, fill)
		if err != nil {
			return err
		}
	}
	placed, _, err := s.tree.replace(f, baseName(j.path), j.local, temp)
	if err != nil {
		return err
	}
	agreed := record{local: placed, mirror: j.mirror, fromMirror: !deletes}
	if j.mirror.kind == kindFile {
		agreed.sum = j.mirrorSum
	}
	s.agree(j, agreed)
	return nil
}

func (s *session) stage(f *folder, j *job, fill func(*os.File) error) (string, error) {
	wanted := j.mirror
	wanted.mode = localMode(j.mirror)
	return s.tree.stage(f, wanted, func(file *os.File) error {
		if err := fill(file); err != nil {
			return err
		}
		if j.local.kind == kindFile {
			_ = file.Chmod(j.modeAfterDownload()) // some file systems have no modes
		}
		pending := j.base
		pending.fetched = j.mirrorSum
		s.local.store.set(j.path, pending)
		return s.local.store.flush()
	})
}

// modeAfterDownload is the local file's own mode, unless a container has changed whether it is executable.
func (j *job) modeAfterDownload() fs.FileMode {
	if j.base.mirror.kind != kindFile || j.mirror.executable() == j.base.mirror.executable() || thisOS == "windows" {
		return j.local.mode
	}
	return withExecutable(j.local.mode, j.mirror.executable())
}

// agreeOnFile records that a file has the same content on both sides.
func (s *session) agreeOnFile(j *job) {
	mode := j.modeAfterDownload()
	if mode != j.local.mode && s.mayReturn(j.path, j.mirror) == nil {
		if err := s.chmod(j, mode); err != nil {
			s.fail(j, err)
			return
		}
	}
	fromMirror := j.base.fromMirror && j.localSum == j.base.sum
	s.agree(j, record{local: j.local, mirror: j.mirror, sum: j.localSum, fromMirror: fromMirror, narrow: j.base.narrow})
}

func (s *session) chmod(j *job, mode fs.FileMode) error {
	f, err := s.tree.folderOf(j.path, false)
	if err != nil {
		return err
	}
	file, info, err := f.openFile(baseName(j.path), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if entryOf(info) != j.local {
		return errChanged
	}
	err = file.Chmod(mode)
	j.local = s.tree.confirm(f, baseName(j.path), j.local)
	return err
}

// saveConflict keeps the mirror's version of a file that is bound alone. The next round replaces it.
func (s *session) saveConflict(j *job, fill func(*os.File) error) error {
	b, _ := outermost(s.binds, j.path, true)
	if !s.local.trash.wants(j.path, j.mirror.size, false) {
		return errors.New("it changed on both sides, and there is no room today for another copy")
	}
	dir := s.local.conflictsDir(b)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, conflictName(baseName(j.path))), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = cmp.Or(fill(file), file.Close())
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	s.local.options.Log.Warn("a file changed on both sides, and both versions are kept", "path", b.Path, "copy", file.Name())
	s.agree(j, record{local: j.local.doubted(), mirror: j.mirror, sum: j.mirrorSum})
	s.dirty[j.path] = struct{}{}
	s.again = true
	return nil
}

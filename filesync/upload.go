package filesync

import (
	"cmp"
	"slices"
)

// forMirror returns the local entry as a request gives it. Whoever the container's user is, it can read
// the file, and write it unless the bind is read-only: MySQL and ssh reject settings that anyone can write.
func (j *job) forMirror() entry {
	e := entry{kind: j.local.kind, mode: 0o644, size: j.local.size, modTime: j.local.modTime, target: j.local.target}
	if j.writable {
		e.mode = 0o666
	}
	// Windows cannot say which files are programs.
	e.mode = withExecutable(e.mode, j.local.executable() || thisOS == "windows")
	return e
}

// modeFlags says how the mode of an existing file must change. Otherwise it stays as containers have set it.
func (j *job) modeFlags() flags {
	var changes flags
	if j.local.executable() != j.base.local.executable() {
		changes |= flagExecutable
	}
	if j.base.narrow && j.writable {
		changes |= flagWiden
	}
	return changes
}

// planPut prepares to give the mirror the local version. With keep, the mirror's gets another name.
func (s *session) planPut(j *job, keep bool) direction {
	// A container's mount would not follow to a new file or folder of the same name.
	mounted := slices.ContainsFunc(s.binds, func(b Bind) bool { return within(b.Subpath, j.path) })
	if mounted && j.local.kind == kindNone {
		return nowhere
	}
	j.request = message{op: opPut, path: j.path, entry: j.forMirror(), old: j.mirror, flags: j.modeFlags()}
	if keep {
		j.request.flags |= flagKeep
	}
	if mounted {
		j.request.flags |= flagInPlace
	}
	return upload
}

func (s *session) upload(jobs []*job) error {
	local := func(j *job) entry { return j.local }
	jobs = deletionsFirst(jobs, local)
	s.begin(jobs, local)
	return s.exchange(len(jobs), func(i int) error { return s.send(jobs[i]) }, func(i int, answer message) error {
		if answer.op != opDone {
			return errProtocol
		}
		s.uploaded(jobs[i], answer)
		return nil
	})
}

// send sends one job's request. It runs beside the session's goroutine, which leaves the tree alone meanwhile.
func (s *session) send(j *job) error {
	if j.request.op != opPut || j.local.kind != kindFile {
		return s.link.send(j.request)
	}
	file, e, err := s.tree.open(j.path)
	if err != nil {
		j.err = err
		return s.link.send(message{op: opDone})
	}
	defer file.Close()
	j.local = e
	j.request.entry = j.forMirror()
	j.request.flags = j.request.flags&^flagExecutable | j.modeFlags()
	if err := s.link.send(j.request); err != nil {
		return err
	}
	j.localSum, j.err = readChunks(file, e.size, func(chunk []byte) error {
		s.advance(0, len(chunk))
		return s.link.sendData(chunk)
	})
	pending := j.base
	pending.sent, pending.narrow = j.localSum, pending.narrow || !j.writable
	s.local.store.set(j.path, pending)
	end := done(j.err)
	end.sum = j.localSum
	return s.link.send(end)
}

func (s *session) uploaded(j *job, answer message) {
	s.advance(1, 0)
	err := cmp.Or(j.err, answer.err())
	if err == nil && answer.entry.kind != j.local.kind {
		err = errProtocol
	}
	if err != nil {
		s.fail(j, err)
		return
	}
	agreed := record{local: j.local, mirror: answer.entry}
	if j.local.kind == kindFile {
		agreed.sum, agreed.narrow = j.localSum, !j.writable
	}
	s.agree(j, agreed)
	if s.remote[j.path] == agreed.mirror {
		delete(s.dirty, j.path)
	}
	if len(answer.data) > 0 {
		s.local.options.Log.Warn("a file changed on both sides, and both versions are kept", "path", s.native(j.path))
		s.again = true
	}
}

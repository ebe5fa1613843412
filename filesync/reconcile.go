package filesync

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// maxAttempts is how often a path is tried that changes under us. Its next change starts anew.
const maxAttempts = 3

// job is the three-way comparison of one path, and then the transfer that follows from it.
type job struct {
	path          string
	local, mirror entry
	base          record
	// The digests are zero until they are known.
	localSum, mirrorSum digest
	// localChanged and mirrorChanged are about content, once the digests have been read.
	localChanged, mirrorChanged bool
	// touched says that the local file was saved with the content that it had.
	touched  bool
	writable bool
	request  message
	err      error
}

// reconcile compares the dirty paths, and carries out what follows.
func (s *session) reconcile() error {
	defer s.tree.release(0)
	s.checkBinds()
	var jobs []*job
	for _, p := range s.takeDirty() {
		if j := s.examine(p); j != nil {
			jobs = append(jobs, j)
		}
	}
	if err := s.readDigests(jobs); err != nil {
		return err
	}
	var uploads, downloads []*job
	for _, j := range jobs {
		switch s.decide(j) {
		case upload:
			uploads = append(uploads, j)
		case download:
			downloads = append(downloads, j)
		}
	}
	if err := s.upload(uploads); err != nil {
		return err
	}
	return s.download(downloads)
}

// takeDirty returns the paths to compare, each folder before what it holds.
func (s *session) takeDirty() []string {
	dirty := s.dirty
	if s.allDirty {
		add := func(p string) { dirty[p] = struct{}{} }
		s.tree.each(add)
		for p := range s.remote {
			add(p)
		}
		for _, p := range s.local.store.paths() {
			add(p)
		}
		clear(s.owed)
	}
	s.local.update(func(r *report) {
		maps.DeleteFunc(r.refused, func(p string, _ Refusal) bool {
			_, again := dirty[p]
			return again || s.allDirty
		})
	})
	s.dirty, s.allDirty, s.reportedBytes = map[string]struct{}{}, false, 0
	return slices.Sorted(maps.Keys(dirty))
}

// examine returns the job for p, or nil if there is nothing to do.
func (s *session) examine(p string) *job {
	delete(s.owed, p)
	r := s.tree.rootOf(p)
	if r == nil || s.isHalted(p) {
		return nil
	}
	local, mirror, base := s.tree.get(p), s.remote[p], s.local.store.get(p)
	if mirror.kind == kindFile && s.tree.isCutShort(p, base.local) {
		base = record{local: local, mirror: mirror.doubted()}
	}
	_, writable := outermost(s.binds, p, true)
	localChanged, mirrorChanged := !local.same(base.local), !mirror.same(base.mirror)
	switch {
	case !localChanged && !mirrorChanged && (!base.narrow || !writable):
		return nil
	case local.kind == kindNone && s.tree.scope.ignores(p):
		return nil
	case local.kind == kindBlocked:
		s.refuse(p, local.target)
		return nil
	}
	for above := p; within(above, r.path); above = parent(above) {
		if e := s.remote[above]; e.kind == kindBlocked {
			s.refuse(above, (&message{outcome: failed, data: []byte(e.target)}).err().Error())
			return nil
		}
	}
	j := &job{path: p, local: local, mirror: mirror, base: base, writable: writable}
	j.localChanged, j.mirrorChanged = localChanged, mirrorChanged
	return j
}

// readDigests reads the files whose entries leave open what has changed. That is rare, and costs one round trip.
func (s *session) readDigests(jobs []*job) error {
	var asked []*job
	for _, j := range jobs {
		bothFiles := j.local.kind == kindFile && j.mirror.kind == kindFile
		mayBeAgreed := j.base.local.kind == kindFile && j.base.local.size == j.local.size || j.base.fetched != digest{}
		if j.localChanged && j.local.kind == kindFile && (mayBeAgreed || bothFiles && j.mirrorChanged) {
			j.local, j.localSum, j.err = s.tree.digest(j.path)
		}
		contested := j.localChanged || j.base.sent != digest{} || bothFiles && s.mayReturn(j.path, j.mirror) != nil
		if j.mirrorChanged && j.mirror.kind == kindFile && contested {
			asked = append(asked, j)
		}
	}
	send := func(i int) error { return s.link.send(message{op: opDigest, path: asked[i].path}) }
	return s.exchange(len(asked), send, func(i int, answer message) error {
		j := asked[i]
		j.err = errors.Join(j.err, answer.err())
		if j.err == nil && (answer.entry.kind != kindFile || answer.sum == digest{}) {
			return errProtocol
		}
		j.mirror, j.mirrorSum = answer.entry, answer.sum
		return expectDone(answer)
	})
}

// weigh corrects the job by what the digests show.
func (j *job) weigh() {
	var none digest
	switch {
	case j.mirrorSum != none && j.mirrorSum == j.base.sent:
		local := entry{kind: kindFile, mode: j.base.local.mode}.doubted()
		j.base = record{local: local, mirror: j.mirror, sum: j.mirrorSum, narrow: j.base.narrow}
		j.localChanged, j.mirrorChanged = true, false
	case j.localSum != none && j.localSum == j.base.fetched:
		mirror := entry{kind: kindFile, mode: j.local.mode, size: j.local.size}.doubted()
		j.base = record{local: j.local, mirror: mirror, sum: j.localSum, fromMirror: true}
		j.localChanged, j.mirrorChanged = false, true
	default:
		j.touched = j.localChanged && !j.mirrorChanged && j.local.modTime != j.base.local.modTime
	}
	j.base.sent, j.base.fetched = none, none
	if !j.localChanged || j.localSum != none && j.localSum == j.base.sum {
		j.localChanged, j.localSum = false, j.base.sum
	}
	if !j.mirrorChanged || j.mirrorSum != none && j.mirrorSum == j.base.sum {
		j.mirrorChanged, j.mirrorSum = false, j.base.sum
	}
}

// equal reports whether the two sides are known to hold the same.
func (j *job) equal() bool {
	if j.local.kind != j.mirror.kind {
		return false
	}
	return j.local.target == j.mirror.target && (j.local.kind != kindFile || j.localSum == j.mirrorSum && j.localSum != digest{})
}

type direction int

const (
	nowhere direction = iota
	upload
	download
)

// decide is the three-way comparison. A change wins over a deletion. If both sides changed, the local
// version keeps the path, and the mirror's gets another name.
func (s *session) decide(j *job) direction {
	if j.err != nil {
		s.fail(j, j.err)
		return nowhere
	}
	j.weigh()
	switch {
	case j.equal():
		return s.decideEqual(j)
	case !j.mirrorChanged:
		return s.planPut(j, false)
	case j.local.kind != kindNone && (j.localChanged || !j.writable):
		b, _ := outermost(s.binds, j.path, true)
		if b.File && j.mirror.kind == kindFile && s.mayReturn(j.path, j.mirror) == nil {
			return download // into the folder for conflicts, and the upload follows
		}
		// Git rewrites its index on both sides all the time. Only a lost ref would be lost work.
		return s.planPut(j, j.mirror.kind != kindNone && (!inGit(j.path) || strings.Contains(j.path, "/refs/")))
	}
	err := s.mayReturn(j.path, j.mirror)
	if err == nil {
		return download
	}
	// The daemon makes empty mount points, even in a read-only bind.
	if j.writable || j.mirror.size > 0 {
		s.refuse(j.path, err.Error())
	}
	return nowhere
}

// decideEqual handles a path whose content is the same on both sides. Its mode or time may not be.
func (s *session) decideEqual(j *job) direction {
	if j.local.kind != kindFile {
		s.agree(j, record{local: j.local, mirror: j.mirror})
		return nowhere
	}
	j.request = message{op: opAdjust, path: j.path, entry: j.forMirror(), old: j.mirror, sum: j.localSum, flags: j.modeFlags()}
	if j.base.local.kind == kindFile && (j.touched || j.request.flags != 0) {
		return upload
	}
	s.agreeOnFile(j)
	return nowhere
}

// agree records a new common state.
func (s *session) agree(j *job, r record) {
	delete(s.attempts, j.path)
	s.local.store.set(j.path, r)
}

// fail handles a job that could not be done. It never changes the agreed state.
func (s *session) fail(j *job, err error) {
	if errors.Is(err, errChanged) && s.attempts[j.path] < maxAttempts {
		s.attempts[j.path]++
		s.tree.watcher.mark(j.path)
		s.dirty[j.path] = struct{}{}
		s.again = true
		return
	}
	delete(s.attempts, j.path)
	if errors.Is(err, errNotEmpty) && (j.local.kind == kindNone || j.mirror.kind == kindNone) {
		return
	}
	s.refuse(j.path, err.Error())
	if errors.Is(err, errFull) || isFull(err) || s.isBind(j.path) && !errors.Is(err, errChanged) {
		s.owed[j.path] = err
	}
}

func (s *session) isBind(p string) bool {
	return slices.ContainsFunc(s.binds, func(b Bind) bool { return b.Subpath == p })
}

// deletionsFirst orders jobs so that a folder is emptied before it goes, and a name is free before
// it is used in another letter case.
func deletionsFirst(jobs []*job, source func(*job) entry) []*job {
	var deletions, others []*job
	for _, j := range jobs {
		if source(j).kind == kindNone {
			deletions = append(deletions, j)
		} else {
			others = append(others, j)
		}
	}
	slices.Reverse(deletions)
	return append(deletions, others...)
}

// begin and advance report a transfer's progress.
func (s *session) begin(jobs []*job, source func(*job) entry) {
	total := Progress{TotalFiles: int64(len(jobs))}
	for _, j := range jobs {
		total.TotalBytes += source(j).size
	}
	s.local.update(func(r *report) { r.progress = total })
}

func (s *session) advance(files, bytes int) {
	s.local.update(func(r *report) {
		r.progress.Files += int64(files)
		r.progress.Bytes += int64(bytes)
	})
}

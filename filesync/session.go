package filesync

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// gather is how long the events of one save have to arrive.
	gather = 5 * time.Millisecond
	// maxRounds bounds the work for one barrier. A conflict needs three.
	maxRounds = 6
	// shortestRetry is the least time before what is owed is tried again with no barrier.
	shortestRetry = 2 * time.Second
	// maxRemoteBytes bounds the memory that the mirror end can make us use for its list of files.
	maxRemoteBytes = 192 << 20
	entryOverhead  = 128
)

// session is the local end's work over one connection. One goroutine does it all, except that
// exchange sends requests from a second one.
type session struct {
	local *Local
	conn  io.Closer
	link  *link
	// received is closed after readErr is set.
	received chan message
	readErr  error
	// stale is set, and woken signalled, when the mirror end has something to report.
	stale atomic.Bool
	woken chan struct{}

	tree  *tree
	binds []Bind
	// ignoreDirs are the folders inside binds in which an IgnoreFile has been seen.
	ignoreDirs map[string]bool
	sentScope  []byte
	// broken holds the binds whose ignore files cannot be read, and halted the others that are left alone for now.
	broken, halted map[string]error

	// boot is the mirror end's currentBoot.
	boot        digest
	remote      map[string]entry
	remoteBytes int
	// reportedBytes measures what the mirror end has added to dirty.
	reportedBytes int

	// dirty holds the paths to compare in the next round, and allDirty stands for every path.
	dirty    map[string]struct{}
	allDirty bool
	// again says that this round has left work for another one.
	again    bool
	attempts map[string]int
	// owed holds the failures that are tried again, and that a barrier reports.
	owed map[string]error
}

// loggedWriter makes sure that the state file knows of a transfer before the mirror end can complete it.
type loggedWriter struct {
	store *store
	conn  io.Writer
}

func (w loggedWriter) Write(data []byte) (int, error) {
	if err := w.store.flush(); err != nil {
		return 0, err
	}
	return w.conn.Write(data)
}

func runSession(l *Local, conn io.ReadWriteCloser) error {
	s := &session{
		local:      l,
		conn:       conn,
		link:       newLink(conn, loggedWriter{l.store, conn}),
		received:   make(chan message, 32),
		woken:      make(chan struct{}, 1),
		ignoreDirs: map[string]bool{},
		remote:     map[string]entry{},
		dirty:      map[string]struct{}{},
		attempts:   map[string]int{},
		owed:       map[string]error{},
	}
	s.tree = &tree{side: s, watcher: newWatcher(l.newNotifier), temp: l.temp, abandonedAfter: l.abandonedAfter, exactNames: true}
	defer s.close()
	go s.read()

	answer, err := s.ask(message{op: opHello, data: []byte(protocol)})
	if err != nil {
		return err
	}
	if len(answer.data) != idLength {
		return errProtocol
	}
	if err := l.store.useMirror(string(answer.data)); err != nil {
		return err
	}
	s.boot = answer.sum
	l.update(func(r *report) {
		*r = report{connected: true, conflicts: map[string]Conflict{}, refused: map[string]Refusal{}}
	})
	return s.run()
}

func (s *session) close() {
	s.hangUp()
	s.tree.close()
	_ = s.local.store.flush() // what is lost is compared by content next time
	s.local.update(func(r *report) { r.connected, r.progress = false, Progress{} })
}

// hangUp closes the connection, and waits for read to end.
func (s *session) hangUp() {
	_ = s.conn.Close()
	for open := true; open; {
		_, open = <-s.received
	}
}

func (s *session) read() {
	defer close(s.received)
	for {
		m, err := s.link.receive()
		switch {
		case err != nil:
			s.readErr = err
			_ = s.conn.Close()
			return
		case m.op == opWake:
			s.stale.Store(true)
			signal(s.woken)
		default:
			s.received <- m
		}
	}
}

func (s *session) run() error {
	var nextPoll, nextRetry time.Time
	for {
		barriers := s.local.takeBarriers()
		began := time.Now()
		retry := len(barriers) > 0 || !began.Before(nextRetry)
		if retry {
			for p := range s.owed {
				s.dirty[p] = struct{}{}
			}
		}
		poll := s.stale.Load() && !began.Before(nextPoll) && len(barriers) == 0
		poll = poll || slices.ContainsFunc(barriers, func(b *barrier) bool { return b.download })
		if err := s.synchronize(len(barriers) > 0, poll); err != nil {
			s.local.queue(barriers...)
			return err
		}
		for _, b := range barriers {
			b.done <- s.failure()
		}
		// A container that writes all the time gets a fifth of the link and of the time.
		if poll {
			nextPoll = time.Now().Add(min(max(4*time.Since(began), 20*time.Millisecond), 10*time.Second))
		}
		// Nothing tells of room on a disk that was full. The tries get a twentieth of the time.
		if retry {
			nextRetry = time.Now().Add(max(20*time.Since(began), shortestRetry))
		}
		if err := s.idle(nextPoll, nextRetry); err != nil {
			return err
		}
	}
}

// idle waits for something to do.
func (s *session) idle(nextPoll, nextRetry time.Time) error {
	var retry <-chan time.Time
	if len(s.owed) > 0 {
		retry = time.After(time.Until(nextRetry))
	}
	for {
		var due <-chan time.Time
		if s.stale.Load() {
			due = time.After(time.Until(nextPoll))
		}
		select {
		case <-s.woken:
			continue
		case <-due:
		case <-retry:
		case <-s.local.wake:
		case <-s.tree.watcher.wake:
			time.Sleep(gather)
		case _, open := <-s.received:
			if open {
				return errProtocol
			}
			return s.readErr
		}
		return nil
	}
}

// synchronize carries the changes of both sides across. With exact, it misses no local change, and
// with poll none in the mirror.
func (s *session) synchronize(exact, poll bool) error {
	s.local.trash.expire(time.Now())
	for range maxRounds {
		s.again = false
		if err := s.look(exact, poll); err != nil {
			return err
		}
		if err := s.forgetLostUploads(); err != nil {
			return err
		}
		if err := s.reconcile(); err != nil {
			return err
		}
		if !s.again {
			break
		}
		poll = true
	}
	if len(s.dirty) > 0 {
		signal(s.tree.watcher.wake)
	}
	s.publish()
	return s.local.store.flush()
}

// look brings the lists of both sides up to date.
func (s *session) look(exact, poll bool) error {
	s.tree.refresh(exact)
	// The scope is read after the files, so that a file is never seen without the rule that ignores it.
	var requests []message
	for changed := s.updateScope(); changed; changed = s.updateScope() {
		s.tree.refresh(false)
		requests = []message{{op: opScope, data: s.sentScope}}
	}
	if poll || requests != nil {
		s.stale.Store(false)
		requests = append(requests, message{op: opPoll})
	}
	if len(s.sentScope) > maxFrame/2 {
		return errors.New("the binds and their " + IgnoreFile + " files are too many")
	}
	_, err := s.ask(requests...)
	return err
}

// ask sends requests that must succeed, and returns the last answer.
func (s *session) ask(requests ...message) (last message, err error) {
	err = s.exchange(len(requests), func(i int) error { return s.link.send(requests[i]) }, func(_ int, answer message) error {
		last = answer
		return cmp.Or(expectDone(answer), answer.err())
	})
	return last, err
}

func expectDone(m message) error {
	if m.op != opDone {
		return errProtocol
	}
	return nil
}

// exchange sends n requests without waiting for answers, and passes each answer's first message to
// handle, after that request's send has returned. An error from either ends the session.
func (s *session) exchange(n int, send func(i int) error, handle func(i int, first message) error) error {
	if n == 0 {
		return nil
	}
	sent := make(chan struct{}, n)
	ended := make(chan error, 1)
	go func() {
		defer close(sent)
		var err error
		for i := 0; i < n && err == nil; i++ {
			err = send(i)
			if err == nil {
				sent <- struct{}{}
			}
		}
		err = cmp.Or(err, s.link.flush())
		ended <- err
		if err != nil {
			_ = s.conn.Close()
		}
	}()
	for i := range n {
		first, err := s.next()
		if err == nil {
			if _, ok := <-sent; !ok {
				return <-ended
			}
			err = handle(i, first)
		}
		if err != nil {
			s.hangUp()
			<-ended
			return err
		}
	}
	return <-ended
}

// next returns the next message that is not about the mirror's list of files.
func (s *session) next() (message, error) {
	for m := range s.received {
		if m.op != opEntry {
			return m, nil
		}
		s.setRemote(m.path, m.entry)
		s.reportedBytes += entryOverhead + len(m.path)
		if s.remoteBytes > maxRemoteBytes || s.reportedBytes > 2*maxRemoteBytes {
			return message{}, errProtocol
		}
	}
	return message{}, s.readErr
}

func (s *session) setRemote(p string, now entry) {
	before, known := s.remote[p]
	if known {
		s.remoteBytes -= entryOverhead + len(p) + len(before.target)
		delete(s.remote, p)
	}
	if now.kind != kindNone && s.tree.rootOf(p) != nil {
		s.remoteBytes += entryOverhead + len(p) + len(now.target)
		s.remote[p] = now
	}
	if before != s.remote[p] {
		s.markDirty(p, before, now)
	}
}

func (s *session) markDirty(p string, before, now entry) {
	s.dirty[p] = struct{}{}
	if now.kind == kindNone {
		s.dirty[parent(p)] = struct{}{} // its deletion may have waited for this one
	}
	// What was deleted below a blocked folder is in neither list.
	s.allDirty = s.allDirty || before.kind == kindBlocked && now.kind != kindBlocked
}

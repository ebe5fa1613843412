package filesync

import (
	"sync"
	"time"
)

// maxMarks bounds the paths that wait to be looked at. Beyond it, everything is scanned.
const maxMarks = 50_000

// notifier is the operating system's source of file events. It calls its watcher's mark and markAll.
type notifier interface {
	add(dir, native string) error
	remove(dir string)
	// flush delivers the events of all changes made so far, and reports whether it can promise that.
	flush() bool
	close()
}

// watcher collects the paths that may have changed.
type watcher struct {
	notifier notifier // nil if the system gave none
	// wake receives a value when there is something to take.
	wake chan struct{}

	mu    sync.Mutex
	marks map[string]struct{}
	all   bool
	// blind is set while some folder has no watch. Scans on a timer then stand in for events.
	blind bool
	timer *time.Timer
}

func newWatcher(open func(*watcher) (notifier, error)) *watcher {
	w := &watcher{wake: make(chan struct{}, 1)}
	source, err := open(w)
	if err == nil {
		w.notifier = source
	}
	return w
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (w *watcher) mark(p string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.marks == nil {
		w.marks = map[string]struct{}{}
	}
	if len(w.marks) < maxMarks {
		w.marks[p] = struct{}{}
	} else {
		w.all = true
	}
	signal(w.wake)
}

func (w *watcher) markAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = true
	signal(w.wake)
}

func (w *watcher) add(dir, native string) {
	if w.notifier == nil || w.notifier.add(dir, native) != nil {
		w.blind = true
	}
}

func (w *watcher) remove(dir string) {
	if w.notifier != nil {
		w.notifier.remove(dir)
	}
}

// take returns what to scan. With exact, that covers every change made before the call.
func (w *watcher) take(exact bool) (marks map[string]struct{}, all bool) {
	complete := w.notifier != nil && w.notifier.flush() && !w.blind
	w.mu.Lock()
	defer w.mu.Unlock()
	marks, all = w.marks, w.all || exact && !complete
	w.marks, w.all = nil, false
	w.blind = w.blind && !all
	select {
	case <-w.wake:
	default:
	}
	return marks, all
}

// scanned sets the timer of a blind watcher, so that its scans take a hundredth of the time at most.
func (w *watcher) scanned(took time.Duration, all bool) {
	if all && w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
	if w.blind && w.timer == nil {
		w.timer = time.AfterFunc(max(time.Second, 100*took), w.markAll)
	}
}

func (w *watcher) close() {
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.notifier != nil {
		w.notifier.close()
	}
}

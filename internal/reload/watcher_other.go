//go:build !linux

package reload

// watcher, where there is no inotify, always has an event, so that files are compared once in
// every eventInterval. It cannot see writers.
type watcher struct{ events chan struct{} }

func newWatcher() (*watcher, error) {
	w := &watcher{events: make(chan struct{})}
	close(w.events)
	return w, nil
}

func (*watcher) close()                       {}
func (*watcher) add(string) int               { return 0 }
func (*watcher) isWriting(entry, string) bool { return false }

package filesync

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// maxPortableWatches bounds the open files, since macOS needs one for each file in a watched folder.
const maxPortableWatches = 8000

// portableNotifier gives file events on macOS and Windows.
type portableNotifier struct {
	source *fsnotify.Watcher
	done   chan struct{}

	mu      sync.Mutex
	dirs    map[string]string // by native path
	watches map[string]portableWatch
	open    int
}

type portableWatch struct {
	native string
	files  int
}

func newPortableNotifier(w *watcher) (notifier, error) {
	source, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	n := &portableNotifier{source: source, done: make(chan struct{}), dirs: map[string]string{}, watches: map[string]portableWatch{}}
	go n.deliver(w)
	return n, nil
}

func (n *portableNotifier) deliver(w *watcher) {
	defer close(n.done)
	for {
		select {
		case event, open := <-n.source.Events:
			if !open {
				return
			}
			n.mu.Lock()
			dir, known := n.dirs[filepath.Dir(event.Name)]
			_, isDir := n.dirs[event.Name]
			n.mu.Unlock()
			// Windows reports a write to a folder beside each change in it.
			if known && (!isDir || event.Op != fsnotify.Write) {
				w.mark(dir + "/" + filepath.Base(event.Name))
			}
		case _, open := <-n.source.Errors:
			if !open {
				return
			}
			w.markAll()
		}
	}
}

func (n *portableNotifier) add(dir, native string) error {
	watch := portableWatch{native: native, files: 1}
	if thisOS == "darwin" {
		entries, _ := os.ReadDir(native) // Add reports a folder that cannot be read
		watch.files += len(entries)
	}
	n.mu.Lock()
	open := n.open + watch.files - n.watches[dir].files
	if open <= maxPortableWatches {
		n.open, n.dirs[native], n.watches[dir] = open, dir, watch
	}
	n.mu.Unlock()
	if open > maxPortableWatches {
		return errors.New("too many files to watch")
	}
	return n.source.Add(native)
}

func (n *portableNotifier) remove(dir string) {
	n.mu.Lock()
	watch, known := n.watches[dir]
	n.open -= watch.files
	delete(n.watches, dir)
	delete(n.dirs, watch.native)
	n.mu.Unlock()
	if known {
		_ = n.source.Remove(watch.native) // the watch of a deleted folder has ended already
	}
}

func (*portableNotifier) flush() bool { return false }

func (n *portableNotifier) close() {
	_ = n.source.Close()
	<-n.done
}

package reload

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const watchedEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_MODIFY | unix.IN_CLOSE_WRITE |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK

// watcher says when a folder may have changed, and which of its files are being written. It uses
// inotify directly, as fsnotify does not tell when a writer closes a file. A nil watcher sees nothing.
type watcher struct {
	events chan struct{}
	file   *os.File
	raw    syscall.RawConn

	mu      sync.Mutex
	buffer  [16 << 10]byte
	writing map[entry]bool
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	w := &watcher{events: make(chan struct{}, 1), file: os.NewFile(uintptr(fd), "inotify"), writing: map[entry]bool{}}
	w.raw, err = w.file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	go func() {
		_ = w.raw.Read(func(fd uintptr) (done bool) { // until the file is closed
			w.drain(fd)
			return false
		})
	}()
	return w, nil
}

func (w *watcher) close() { _ = w.file.Close() } // nothing is left to do about a failure

// add watches a folder, and returns the number under which events name it.
func (w *watcher) add(folder string) (watch int) {
	if w == nil {
		return 0
	}
	var err error
	_ = w.raw.Control(func(fd uintptr) { watch, err = unix.InotifyAddWatch(int(fd), folder, watchedEvents) }) // fails once closed
	if err != nil && !os.IsNotExist(err) && !os.IsPermission(err) {
		slog.Warn("cannot watch a folder; send SIGHUP after changing it", "folder", folder, "error", err)
	}
	return watch
}

// isWriting reports whether a program has changed the file at path, and has not closed it yet.
func (w *watcher) isWriting(at entry, path string) bool {
	if w == nil {
		return false
	}
	_ = w.raw.Control(w.drain) // fails once closed
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.writing[at] {
		return false
	}
	// Setting the modification time alone, as rsync does, gives the event of a write with no close.
	// A real write leaves that time equal to the inode's.
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Mtim == stat.Ctim
}

// drain takes in every event that the kernel has queued.
func (w *watcher) drain(fd uintptr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		size, err := unix.Read(int(fd), w.buffer[:])
		if err != nil || size == 0 {
			return
		}
		for rest := w.buffer[:size]; len(rest) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel gives only whole events
			end := header + int(event.Len)
			w.note(entry{int(event.Wd), unix.ByteSliceToString(rest[header:end])}, event.Mask)
			rest = rest[end:]
		}
		select {
		case w.events <- struct{}{}:
		default:
		}
	}
}

func (w *watcher) note(at entry, mask uint32) {
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0: // closes may have been lost
		clear(w.writing)
	case mask&unix.IN_MODIFY != 0:
		w.writing[at] = true
	case mask&(unix.IN_CLOSE_WRITE|unix.IN_DELETE|unix.IN_MOVE) != 0:
		delete(w.writing, at)
	}
}

package filesync

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// IN_CLOSE_WRITE is the only sign of a write through a memory mapping.
const inotifyMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE |
	unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

// inotify reads the kernel's queue itself, because a barrier must know that the queue is empty,
// and fsnotify cannot say so.
type inotify struct {
	watcher *watcher
	file    *os.File
	fd      int
	done    chan struct{}

	mu      sync.Mutex
	dirs    map[int]string
	watches map[string]int
	buffer  [64 << 10]byte
}

func newNotifier(w *watcher) (notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	n := &inotify{watcher: w, fd: fd, dirs: map[int]string{}, watches: map[string]int{}, done: make(chan struct{})}
	n.file = os.NewFile(uintptr(fd), "inotify")
	raw, err := n.file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, n.file.Close())
	}
	go func() {
		defer close(n.done)
		// The pause lets the kernel merge the events of a file that is written without a break.
		for raw.Read(func(uintptr) bool { return n.drain() }) == nil {
			time.Sleep(2 * time.Millisecond)
		}
	}()
	return n, nil
}

func (n *inotify) add(dir, native string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	watch, err := unix.InotifyAddWatch(n.fd, native, inotifyMask)
	if err != nil {
		return err
	}
	if n.watches[dir] != watch {
		n.forget(dir)
	}
	n.dirs[watch], n.watches[dir] = dir, watch
	return nil
}

func (n *inotify) remove(dir string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.forget(dir)
}

// forget ends the watch of dir, unless it has followed the folder to a new name.
func (n *inotify) forget(dir string) {
	watch := n.watches[dir]
	delete(n.watches, dir)
	if n.dirs[watch] == dir {
		delete(n.dirs, watch)
		_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // the kernel has ended the watch of a deleted folder
	}
}

func (n *inotify) flush() bool {
	n.drain()
	return true
}

// drain reads the events that are queued now, and reports whether there were any.
func (n *inotify) drain() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	queued, err := unix.IoctlGetInt(n.fd, unix.TIOCINQ) // FIONREAD
	for left := queued; left > 0 && err == nil; {
		var size int
		size, err = unix.Read(n.fd, n.buffer[:])
		n.deliver(n.buffer[:max(size, 0)])
		left -= size
	}
	if err != nil {
		n.watcher.markAll()
	}
	return queued > 0
}

func (n *inotify) deliver(events []byte) {
	for len(events) >= unix.SizeofInotifyEvent {
		dir, known := n.dirs[int(int32(binary.NativeEndian.Uint32(events)))]
		mask := binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])
		events = events[end:]
		switch {
		case mask&(unix.IN_Q_OVERFLOW|unix.IN_UNMOUNT) != 0:
			n.watcher.markAll()
		case known && name != "":
			n.watcher.mark(dir + "/" + name)
		}
	}
}

func (n *inotify) close() {
	_ = n.file.Close()
	<-n.done
}

//go:build linux

package filesync

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Write(data []byte) (int, error) {
	c.bytes.Add(int64(len(data)))
	return c.Conn.Write(data)
}

func TestContentTravelsOnce(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	var sent atomic.Int64
	p := newPair(t, Options{})
	p.wrap = func(conn net.Conn) io.ReadWriteCloser { return countedConn{conn, &sent} }
	noise := make([]byte, size)
	_, _ = rand.Read(noise)
	must(t, os.WriteFile(p.here+"/big", noise, 0o644))
	p.add("", false)
	p.connect()
	p.sync()
	p.restart()
	p.connect()
	p.sync()
	if sent.Load() < size || sent.Load() > size+size/100 {
		t.Errorf("sent %d bytes for a file of %d", sent.Load(), size)
	}
	before := sent.Load()
	p.sync()
	if cost, poll := sent.Load()-before, len(encode(message{op: opPoll})); cost != int64(poll) {
		t.Errorf("two barriers with no change sent %d bytes, and one poll has %d", cost, poll)
	}
}

func TestOverflowOfEventsCausesAScan(t *testing.T) {
	t.Parallel()
	queue, err := strconv.Atoi(strings.TrimSpace(read("/proc/sys/fs/inotify/max_queued_events")))
	if err != nil || queue > 100_000 {
		t.Skip("the kernel's queue is too long to fill")
	}
	opened := make(chan *inotify, 1)
	p := synced(t, "0", "", "1", "")
	p.offline(func() {
		p.newNotifier = func(w *watcher) (notifier, error) {
			n, err := newNotifier(w)
			opened <- n.(*inotify)
			return n, err
		}
	})
	n := <-opened
	n.mu.Lock()
	for i := range queue + 1 {
		_ = os.Chmod(fmt.Sprint(p.here, "/", i%2), 0o644)
	}
	_ = os.WriteFile(p.here+"/late", []byte("1"), 0o644)
	n.mu.Unlock()
	p.sync()
	want(t, p.there, "0", "", "1", "", "late", "1")
}

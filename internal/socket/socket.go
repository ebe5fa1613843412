// Package socket makes a connection cheap in system calls when it is busy, and in memory when it is not.
package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"dockgate/internal/budget"
)

// BusySize is the size of the buffers that a connection borrows while data flows.
const BusySize = 256 << 10

// batchSize is what a batch grows to for [BusySize] of data.
const batchSize = BusySize * 5 / 4

var (
	readBuffers = sync.Pool{New: func() any { return new([BusySize]byte) }}
	batches     = sync.Pool{New: func() any { return new([]byte) }}
)

// Conn is a TCP or unix connection. One goroutine may read it while others write.
type Conn struct {
	net.Conn
	raw syscall.RawConn
	// Ledger pays for the large buffers. Without one, or without spare memory, the connection makes
	// more system calls. It may change only while nothing is read, or waits to be.
	Ledger *budget.Ledger

	// The callbacks are made once, and pass their operands in fields, to save allocations.
	fill, drain func(fd uintptr) bool
	peek        func(fd uintptr)

	buffer  *[BusySize]byte // only while ahead is not empty
	ahead   []byte
	target  []byte // of the Read in progress
	filled  int
	readErr error

	writing  sync.Mutex
	batch    *[]byte
	unsent   []byte
	writeErr error
}

// New takes over conn.
func New(conn net.Conn) (c *Conn, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil, errors.New("the connection is not a socket")
	}
	c = &Conn{Conn: conn}
	c.fill = c.tryRead
	c.drain = c.tryWrite
	c.peek = c.tryPeek
	c.raw, err = socket.SyscallConn()
	return c, err
}

// NetConn returns the connection that c took over.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// CloseWrite tells the peer that no more will be sent.
func (c *Conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// Read takes all that has arrived in one system call, and holds no buffer while it waits.
func (c *Conn) Read(p []byte) (int, error) {
	if len(c.ahead) > 0 || len(p) == 0 {
		return c.readAhead(p), nil
	}
	c.target = p
	c.filled = 0
	err := c.raw.Read(c.fill)
	c.target = nil
	if err == nil && c.filled == 0 {
		err = c.readErr
	}
	return c.filled, err
}

func (c *Conn) readAhead(p []byte) int {
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	if n > 0 && len(c.ahead) == 0 {
		readBuffers.Put(c.buffer)
		c.buffer = nil
		c.ahead = nil
		c.Ledger.AddSpare(-BusySize)
	}
	return n
}

func (c *Conn) canSpare(n int64) bool { return c.Ledger != nil && c.Ledger.CanSpare(n) }

func (c *Conn) tryRead(fd uintptr) (done bool) {
	var errno syscall.Errno
	if c.canSpare(BusySize) {
		c.filled, errno = c.readAll(fd)
	} else {
		c.filled, errno = read(fd, c.target)
	}
	switch {
	case errno == 0 && c.filled > 0:
		return true
	case errno == 0:
		c.readErr = io.EOF
	case errno != syscall.EAGAIN:
		c.readErr = os.NewSyscallError("read", errno)
	}
	c.filled = 0
	return errno != syscall.EAGAIN
}

// readAll fills the target, and keeps what else has arrived.
func (c *Conn) readAll(fd uintptr) (int, syscall.Errno) {
	buffer := readBuffers.Get().(*[BusySize]byte)
	n, errno := read(fd, buffer[:])
	if errno != 0 {
		n = 0
	}
	filled := copy(c.target, buffer[:n])
	if filled == n {
		readBuffers.Put(buffer)
		return filled, errno
	}
	c.buffer = buffer
	c.ahead = buffer[filled:n]
	c.Ledger.AddSpare(BusySize)
	return filled, 0
}

// LimitUnsent keeps the kernel from queueing megabytes for a TCP peer who does not read. That memory
// counts against the gateway's cgroup. What is on its way to the peer is not limited.
func (c *Conn) LimitUnsent() {
	const unsent = 16 << 10
	_ = c.raw.Control(func(fd uintptr) { // a unix socket refuses, and has a small queue anyway
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsent)
	})
}

// Ahead is how many bytes can be read without waiting.
func (c *Conn) Ahead() int { return len(c.ahead) }

// Quiet reports whether the connection is open with nothing to read.
func (c *Conn) Quiet() bool {
	return len(c.ahead) == 0 && c.raw.Control(c.peek) == nil && c.readErr == nil
}

func (c *Conn) tryPeek(fd uintptr) {
	if !wouldBlock(fd) {
		c.readErr = io.ErrNoProgress
	}
}

// AwaitHangUp blocks until the peer is gone in both directions, or the connection is closed or
// its read deadline passes. After EOF, that tells a peer who left from one who only stopped sending.
func (c *Conn) AwaitHangUp() {
	_ = c.raw.Read(func(fd uintptr) bool { // any error ends the wait as well
		state := []unix.PollFd{{Fd: int32(fd)}}
		_, err := unix.Poll(state, 0)
		return err == nil && state[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
	})
}

// Batched sends all that write produces in one system call. TLS would make one for each 16 KiB record.
func (c *Conn) Batched(write func() error) error {
	if !c.canSpare(batchSize) {
		return write()
	}
	c.Ledger.AddSpare(batchSize)
	defer c.Ledger.AddSpare(-batchSize)
	batch := batches.Get().(*[]byte)
	defer batches.Put(batch)
	*batch = (*batch)[:0]
	c.writing.Lock()
	c.batch = batch
	c.writing.Unlock()

	err := write()

	c.writing.Lock()
	defer c.writing.Unlock()
	c.batch = nil
	if err == nil && len(*batch) > 0 {
		_, err = c.send(*batch)
	}
	return err
}

func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.batch == nil {
		return c.send(p)
	}
	*c.batch = append(*c.batch, p...)
	return len(p), nil
}

func (c *Conn) send(p []byte) (int, error) {
	c.unsent = p
	err := c.raw.Write(c.drain)
	sent := len(p) - len(c.unsent)
	c.unsent = nil
	if err == nil {
		err = c.writeErr
	}
	return sent, err
}

func (c *Conn) tryWrite(fd uintptr) (done bool) {
	for len(c.unsent) > 0 {
		n, errno := write(fd, c.unsent)
		if errno == syscall.EAGAIN {
			return false
		} else if errno != 0 {
			c.writeErr = os.NewSyscallError("write", errno)
			break
		}
		c.unsent = c.unsent[n:]
	}
	return true
}

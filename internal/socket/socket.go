// Package socket asks the kernel about a connection without reading from it.
package socket

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Probe watches the socket under a connection.
type Probe struct {
	raw     syscall.RawConn
	peek    func(fd uintptr)
	scratch [16]byte
	waiting int
	err     error
}

// NewProbe unwraps conn, through TLS and anything else with a NetConn method, down to its socket.
func NewProbe(conn net.Conn) (p *Probe, err error) {
	for {
		switch c := conn.(type) {
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		case syscall.Conn:
			p = &Probe{}
			p.peek = func(fd uintptr) {
				p.waiting, _, p.err = syscall.Recvfrom(int(fd), p.scratch[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
			}
			p.raw, err = c.SyscallConn()
			return p, err
		default:
			return nil, errors.New("the connection is not a socket")
		}
	}
}

// Quiet reports whether the connection is open with nothing to read.
func (p *Probe) Quiet() bool {
	return p.raw.Control(p.peek) == nil && errors.Is(p.err, syscall.EAGAIN)
}

// Flowing reports whether more is waiting than could be the end of an HTTP chunk.
func (p *Probe) Flowing() bool {
	return p.raw.Control(p.peek) == nil && p.waiting == len(p.scratch)
}

// AwaitHangUp blocks until the peer is gone in both directions, or the connection is closed or
// its read deadline passes. After EOF, that tells a peer who left from one who only stopped sending.
func (p *Probe) AwaitHangUp() {
	_ = p.raw.Read(func(fd uintptr) bool { // any error ends the wait as well
		state := []unix.PollFd{{Fd: int32(fd)}}
		_, err := unix.Poll(state, 0)
		return err == nil && state[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
	})
}

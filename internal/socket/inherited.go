package socket

import (
	"net"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// inherited holds the listeners that the process was started with, until they are asked for.
var inherited struct {
	sync.Mutex
	listeners []net.Listener
}

// Inherit makes [Listen] or [ListenTCP] return l for its address, in place of a new socket.
func Inherit(l net.Listener) {
	inherited.Lock()
	defer inherited.Unlock()
	inherited.listeners = append(inherited.listeners, l)
}

func takeInherited(network, address string) net.Listener {
	inherited.Lock()
	defer inherited.Unlock()
	i := slices.IndexFunc(inherited.listeners, func(l net.Listener) bool { return ListensAt(l, network, address) })
	if i < 0 {
		return nil
	}
	found := inherited.listeners[i]
	inherited.listeners = slices.Delete(inherited.listeners, i, i+1)
	return found
}

// ListenTCP is [net.Listen], unless the process has inherited a listener at that address.
func ListenTCP(address string) (net.Listener, error) {
	if l := takeInherited("tcp", address); l != nil {
		return l, nil
	}
	return net.Listen("tcp", address)
}

// ListensAt reports whether l is what listening at a "tcp" or "unix" address would give.
func ListensAt(l net.Listener, network, address string) bool {
	if address == "" || l.Addr().Network() != network {
		return false
	}
	have, isTCP := l.Addr().(*net.TCPAddr)
	if !isTCP {
		return l.Addr().String() == filepath.Clean(address)
	}
	want, err := net.ResolveTCPAddr(network, address)
	if err != nil || want.Port != have.Port {
		return false
	}
	if want.IP == nil || want.IP.IsUnspecified() {
		return have.IP.IsUnspecified()
	}
	return want.IP.Equal(have.IP)
}

// Shutdown closes a listener for every process that holds it. Its callers are then refused and not
// left waiting, and its port is free.
func Shutdown(l net.Listener) error {
	defer l.Close()
	raw, err := l.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) {
		_ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) // fails if it was shut down before
	})
}

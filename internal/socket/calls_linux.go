//go:build amd64 || arm64

package socket

import (
	"syscall"
	"unsafe"
)

// These calls never block, so the scheduler need not hear of them. Telling it wakes its monitor
// thread, which costs a tenth of a small request.

func read(fd uintptr, p []byte) (int, syscall.Errno) { return call(syscall.SYS_RECVFROM, fd, p, 0) }

func write(fd uintptr, p []byte) (int, syscall.Errno) {
	return call(syscall.SYS_SENDTO, fd, p, syscall.MSG_NOSIGNAL)
}

func wouldBlock(fd uintptr) bool {
	var one [1]byte
	_, errno := call(syscall.SYS_RECVFROM, fd, one[:], syscall.MSG_PEEK)
	return errno == syscall.EAGAIN
}

func call(number, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(number, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags|syscall.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

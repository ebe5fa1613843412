//go:build unix && !linux

package sandbox

import "syscall"

// endWithParent has no means here. The command only loses its socket.
func endWithParent(*syscall.SysProcAttr) {}

//go:build unix

package client

import "syscall"

// Detached makes a process outlive the terminal that started it.
func Detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

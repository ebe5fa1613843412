package client

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// Detached makes a process outlive the console that started it.
func Detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS}
}

package sandbox

import "syscall"

// endWithParent passes on the one signal that this process cannot: its own kill -9.
func endWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

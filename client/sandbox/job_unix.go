//go:build unix

package sandbox

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

var (
	stopping  = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	forwarded = append([]os.Signal{syscall.SIGUSR1, syscall.SIGUSR2}, stopping...)
)

// job is the running command. On a terminal it stays in this process group, so that the shell's job
// control holds for both. Otherwise it leads a group of its own, and a signal reaches all that it started.
type job struct {
	process  *os.Process
	ownGroup bool
	ended    chan struct{}
}

func start(cmd *exec.Cmd) (*job, error) {
	_, noTerminal := foregroundGroup()
	j := &job{ownGroup: noTerminal != nil, ended: make(chan struct{})}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: j.ownGroup}
	endWithParent(cmd.SysProcAttr)
	started := make(chan error)
	go func() {
		defer close(j.ended)
		runtime.LockOSThread() // to the kernel, this thread is the parent
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	err := <-started
	j.process = cmd.Process
	return j, err
}

// foregroundGroup is the process group that the controlling terminal sends its signals to.
func foregroundGroup() (int, error) {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(terminal) }() // nothing was written
	return unix.IoctlGetInt(terminal, unix.TIOCGPGRP)
}

// forward leaves out Ctrl-C and Ctrl-\, which the terminal has sent to the command too.
func (j *job) forward(s os.Signal) {
	group, err := foregroundGroup()
	if fromKeys := s == syscall.SIGINT || s == syscall.SIGQUIT; !fromKeys || err != nil || group != syscall.Getpgrp() {
		j.signal(s.(syscall.Signal))
	}
}

func (j *job) terminate() { j.signal(syscall.SIGTERM) }
func (j *job) kill()      { j.signal(syscall.SIGKILL) }

// signal reports nothing, as it fails only if the command has ended.
func (j *job) signal(s syscall.Signal) {
	if j.ownGroup {
		_ = syscall.Kill(-j.process.Pid, s)
	} else {
		_ = j.process.Signal(s)
	}
}

// exitCode is what a shell would report.
func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

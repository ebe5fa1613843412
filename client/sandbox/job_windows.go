package sandbox

import (
	"os"
	"os/exec"
	"syscall"
)

var (
	stopping  = []os.Signal{os.Interrupt, syscall.SIGTERM}
	forwarded = stopping
)

// job is the running command, on this process's console.
type job struct {
	process *os.Process
	ended   chan struct{}
}

func start(cmd *exec.Cmd) (*job, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	j := &job{process: cmd.Process, ended: make(chan struct{})}
	go func() {
		defer close(j.ended)
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
	}()
	return j, nil
}

// forward has nothing to do: the console tells all of its processes.
func (*job) forward(os.Signal) {}

func (j *job) terminate() { j.kill() }

func (j *job) kill() { _ = j.process.Kill() } // it fails only if the command has ended

func exitCode(state *os.ProcessState) int { return state.ExitCode() }

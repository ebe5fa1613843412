// Package sandbox is `dockgate sandbox`: it runs a command against a throwaway namespace. The command
// gets a private socket with `dockgate connect` behind it, and none of the user's credentials.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"time"

	"dockgate/client/connect"
)

// The exit codes that are not the command's own. They are those of timeout(1) and "docker run".
const (
	ExitTimedOut      = 124
	ExitFailed        = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
)

// Variable holds the sandbox's name in the command's environment.
const Variable = "DOCKGATE_SANDBOX"

// stopTime is how long a command has to end after it was asked to.
const stopTime = 10 * time.Second

// Options say what to run, and within which limits.
type Options struct {
	Command []string
	// Role, if set, must allow each of the command's calls too.
	Role string
	// TTL is how long the command may run.
	TTL time.Duration
	// Log hears of what does not change the exit code.
	Log *slog.Logger
}

// Run runs the command in a new sandbox, removes that, and returns the code to exit with. The error
// says why if that is not simply the command's own.
func Run(ctx context.Context, o Options) (code int, err error) {
	cmd := exec.Command(o.Command[0], o.Command[1:]...)
	if _, err := exec.LookPath(o.Command[0]); err != nil {
		return startFailure(err)
	}
	home, err := connect.FindHome()
	if err != nil {
		return ExitFailed, err
	}
	box, err := open(ctx, home, o)
	if err != nil {
		return ExitFailed, err
	}
	signals := make(chan os.Signal, 16)
	for _, s := range forwarded {
		if !signal.Ignored(s) { // as under nohup, which the command then inherits
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)

	holding, release := context.WithCancel(ctx)
	defer release()
	lost := make(chan error, 1)
	go func() { lost <- box.hold(holding) }()

	local, err := home.StartPrivate(idOf(box.name), box.gateway, box.dialInside, o.Log)
	if err != nil {
		return ExitFailed, errors.Join(err, box.end(ctx))
	}
	cmd.Env = environment(cmd.Environ(), local.Host, box.name)
	code, err = supervise(cmd, o.TTL, signals, lost)

	ctx, hurry := signal.NotifyContext(ctx, stopping...) // the gateway finishes alone if the user will not wait
	defer hurry()
	if _, gone := errors.AsType[*lostError](err); gone {
		return code, errors.Join(err, local.Close())
	}
	if failure := local.Fetch(ctx); failure != nil {
		err = errors.Join(err, fmt.Errorf("not all that containers wrote to binds has come back: %w", failure))
		if code == 0 {
			code = ExitFailed
		}
	}
	if failure := errors.Join(local.Close(), box.end(ctx)); failure != nil {
		o.Log.Warn("the sandbox is not yet removed; the gateway does that by itself", "sandbox", box.name, "error", failure)
	}
	return code, err
}

func startFailure(err error) (int, error) {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return ExitNotFound, err
	}
	return ExitNotExecutable, err
}

// withheld are the variables that would lead the docker CLI past the sandbox's socket.
var withheld = []string{"DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "BUILDX_BUILDER", Variable}

func environment(inherited []string, host, name string) []string {
	kept := slices.DeleteFunc(inherited, func(entry string) bool {
		key, _, _ := strings.Cut(entry, "=")
		return slices.Contains(withheld, strings.ToUpper(key))
	})
	return append(kept, "DOCKER_HOST="+host, Variable+"="+name)
}

// supervise runs the command on this process's own input and output. It passes signals on, and stops
// the command when its time is up or its sandbox is lost.
func supervise(cmd *exec.Cmd, ttl time.Duration, signals <-chan os.Signal, lost <-chan error) (code int, cause error) {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	job, err := start(cmd)
	if err != nil {
		return startFailure(err)
	}
	timeUp := time.After(ttl)
	var overdue <-chan time.Time
	stop := func(exit int, why error) {
		code, cause = exit, why
		timeUp = nil
		overdue = time.After(stopTime)
		job.terminate()
	}
	for {
		select {
		case s := <-signals:
			job.forward(s)
		case <-timeUp:
			stop(ExitTimedOut, fmt.Errorf("the command was stopped, as it passed its time of %v; --ttl gives it longer", ttl))
		case why := <-lost:
			stop(ExitFailed, why)
		case <-overdue:
			job.kill()
		case <-job.ended:
			if cause != nil {
				job.kill() // what it has started
				return code, cause
			}
			return exitCode(cmd.ProcessState), nil
		}
	}
}

package testbed

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because it only matters when a test is about to fail.
const Patience = 90 * time.Second

const systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

// Cmd is a program that has not started yet.
type Cmd struct {
	Path   string
	Args   []string
	Env    []string // a small base; nothing is inherited from the test's own environment
	Dir    string
	Stdin  io.Reader  // nil: empty for Run, and Process.Stdin for Start
	Stdout io.Writer  // nil: kept for Result.Stdout
	Files  []*os.File // inherited from descriptor 3 on
}

// Command prepares any program.
func Command(path string, args ...string) *Cmd {
	return &Cmd{Path: path, Args: args, Env: []string{
		"PATH=" + systemPath, "HOME=" + filepath.Join(work, "home"), "TMPDIR=" + os.TempDir(),
		"GORACE=atexit_sleep_ms=0",
	}}
}

// WithEnv adds NAME=value settings.
func (c *Cmd) WithEnv(env ...string) *Cmd {
	c.Env = append(c.Env, env...)
	return c
}

// WithStdin supplies standard input.
func (c *Cmd) WithStdin(text string) *Cmd {
	c.Stdin = strings.NewReader(text)
	return c
}

// In sets the working folder.
func (c *Cmd) In(dir string) *Cmd {
	c.Dir = dir
	return c
}

func (c *Cmd) String() string { return filepath.Base(c.Path) + " " + strings.Join(c.Args, " ") }

// Result is what a finished program left.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
}

// Output is both streams together.
func (r Result) Output() string { return r.Stdout + r.Stderr }

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", r.Code, tail(r.Stdout), tail(r.Stderr))
}

// cacheRace is how the daemon fails a classic build during which another test removes an image. The
// gateway hides it, except from those whose builds it does not check.
const cacheRace = `unable to find image "sha256:`

// Run waits for the program, whatever its exit code. It repeats one that ends in [cacheRace] and has no input.
func (c *Cmd) Run(t testing.TB) Result {
	t.Helper()
	r := c.runOnce(t)
	for try := 0; try < 5 && r.Code != 0 && c.Stdin == nil && strings.Contains(r.Output(), cacheRace); try++ {
		r = c.runOnce(t)
	}
	return r
}

func (c *Cmd) runOnce(t testing.TB) Result {
	t.Helper()
	p := c.Start(t)
	if p.Stdin != nil {
		_ = p.Stdin.Close()
	}
	return p.Wait(t)
}

// OK runs the program, fails the test unless it succeeds, and returns its standard output, trimmed.
func (c *Cmd) OK(t testing.TB) string {
	t.Helper()
	r := c.Run(t)
	if r.Code != 0 {
		t.Fatalf("%v: %v", c, r)
	}
	return strings.TrimSpace(r.Stdout)
}

// Fails runs the program, and fails the test unless it exits with an error and prints want.
func (c *Cmd) Fails(t testing.TB, want string) Result {
	t.Helper()
	r := c.Run(t)
	if r.Code == 0 || !strings.Contains(r.Output(), want) {
		t.Fatalf("%v: want a failure that says %q, got %v", c, want, r)
	}
	return r
}

// Start runs the program in the background, until the test ends at the latest.
func (c *Cmd) Start(t testing.TB) *Process {
	t.Helper()
	p := c.launch(t)
	t.Cleanup(p.Kill)
	return p
}

// Process is a program that was started. Its output goes to files, so what it has written can be read at once.
type Process struct {
	Stdin io.WriteCloser // nil if Cmd.Stdin was set

	name   string
	cmd    *exec.Cmd
	prefix string // of the files that hold the output
	done   chan struct{}
}

// launch starts a process that may outlive the test.
func (c *Cmd) launch(t testing.TB) *Process {
	t.Helper()
	Require(t)
	p := &Process{
		name:   c.String(),
		cmd:    exec.Command(c.Path, c.Args...),
		prefix: filepath.Join(work, Name("output")),
		done:   make(chan struct{}),
	}
	stdout, err := os.Create(p.prefix + ".1")
	Check(t, err)
	stderr, err := os.Create(p.prefix + ".2")
	Check(t, err)
	p.cmd.Env = c.Env
	p.cmd.Dir = c.Dir
	p.cmd.Stdin = c.Stdin
	p.cmd.Stdout = stdout
	p.cmd.Stderr = stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.ExtraFiles = c.Files
	p.cmd.WaitDelay = time.Second
	if c.Stdout != nil {
		p.cmd.Stdout = c.Stdout
	}
	if c.Stdin == nil {
		p.Stdin, err = p.cmd.StdinPipe()
		Check(t, err)
	}
	Check(t, errors.Join(p.cmd.Start(), stdout.Close(), stderr.Close()))
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit code
		close(p.done)
	}()
	return p
}

// Pid is the process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stdout is what the program has written to standard output so far.
func (p *Process) Stdout() string { return p.read(".1", 0) }

// Stderr is what the program has written to standard error so far.
func (p *Process) Stderr() string { return p.stderrFrom(0) }

func (p *Process) stderrFrom(offset int) string { return p.read(".2", offset) }

func (p *Process) read(suffix string, offset int) string {
	file, _ := os.Open(p.prefix + suffix) // launch made it
	defer file.Close()
	var text strings.Builder
	_, _ = io.Copy(&text, io.NewSectionReader(file, int64(offset), math.MaxInt64))
	return text.String()
}

// Running reports whether the program is still there.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait returns once the program has ended.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		t.Fatalf("%s: still running after %v\n%s", p.name, Patience, tail(p.Stdout()+p.Stderr()))
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: p.cmd.ProcessState.ExitCode()}
}

// WaitFor returns once the program has printed text, on either stream.
func (p *Process) WaitFor(t testing.TB, text string) {
	t.Helper()
	p.Until(t, fmt.Sprintf("print %q", text), func() bool { return strings.Contains(p.Stdout()+p.Stderr(), text) })
}

// Until polls a condition, and fails the test with the program's output if the program ends first.
func (p *Process) Until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	met := false
	poll(func() bool {
		ended := !p.Running() // first, so that the condition sees all that the program did
		met = condition()
		return met || ended
	})
	if !met {
		t.Fatalf("%s: did not %s\n%s", p.name, what, tail(p.Stdout()+p.Stderr()))
	}
}

// Signal sends a signal to the program.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	Check(t, p.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop(t testing.TB) Result {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	return p.Wait(t)
}

// Kill ends the program and its process group at once.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.Pid(), syscall.SIGKILL) // it may have just ended
		<-p.done
	}
}

func tail(text string) string {
	const limit = 6000
	if len(text) > limit {
		return "..." + text[len(text)-limit:]
	}
	return text
}

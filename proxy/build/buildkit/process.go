package buildkit

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxOwnFrontends is how many run at once for one namespace or host-wide user. Others wait.
	maxOwnFrontends = 4
	// idleLife is how long a frontend waits for a build.
	idleLife = time.Minute
)

// frontends hands out the child processes. Starting one costs as much as a small Dockerfile does,
// so one that has done its task well stays for the next. The zero value is ready to use.
type frontends struct {
	slots sync.Map // of *semaphore.Weighted, by owner

	mu   sync.Mutex
	idle *process
	busy int
}

// take returns a frontend. The caller calls done, and says whether the process can serve again.
func (f *frontends) take() (p *process, done func(reusable bool), err error) {
	f.mu.Lock()
	p = f.idle
	f.idle = nil
	f.busy++
	f.mu.Unlock()
	done = func(reusable bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.busy--
		if reusable {
			f.keep(p)
		}
	}
	if p == nil || !p.expiry.Stop() || p.ended() {
		p, err = startProcess()
		if err != nil {
			done(false)
		}
	}
	return p, done, err
}

func (f *frontends) slotsOf(who owner) *semaphore.Weighted {
	slots, _ := f.slots.LoadOrStore(who, semaphore.NewWeighted(maxOwnFrontends))
	return slots.(*semaphore.Weighted)
}

// prepare starts a frontend ahead if there is none. A client opens its first tunnel some time
// before it builds, which is enough to hide most of the start of a process.
func (f *frontends) prepare() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.busy > 0 || f.idle != nil && !f.idle.ended() {
		return
	}
	if p, err := startProcess(); err == nil { // else the build meets the error again, and reports it
		f.keep(p)
	}
}

// keep makes p the idle one, in place of any other. The caller holds mu.
func (f *frontends) keep(p *process) {
	if f.idle != nil {
		f.idle.kill()
	}
	f.idle = p
	p.expiry = time.AfterFunc(idleLife, p.kill)
}

// process is a [Frontend] as the gateway holds it.
type process struct {
	*exec.Cmd
	tasks  *net.UnixConn
	expiry *time.Timer
	exited chan struct{}
}

// startProcess runs this program again, with nothing of the gateway's environment.
func startProcess() (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &process{Cmd: exec.Command(self, FrontendCommand), tasks: ours, exited: make(chan struct{})}
	// It mostly waits for the daemon, and most tasks are too small to need a collection.
	p.Env = []string{"GOMAXPROCS=1", "GOGC=400"}
	p.Stdin = theirs
	if err := p.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	go func() {
		_ = p.Wait() // ProcessState says how it ended
		_ = ours.Close()
		close(p.exited)
	}()
	return p, nil
}

// begin hands the process a task, and returns the gateway's end of its bridge. Each task has its
// own, so that nothing left of one can act in the next.
func (p *process) begin(t task) (net.Conn, error) {
	text, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	_, _, err = p.tasks.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(theirs.Fd())), nil)
	if err == nil {
		_, err = p.tasks.Write(text)
	}
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return ours, nil
}

func (p *process) kill() { _ = p.Process.Kill() } // it may have ended already

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // so that no other child inherits them
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	theirs = os.NewFile(uintptr(fds[1]), "frontend")
	ours, err = unixConn(os.NewFile(uintptr(fds[0]), "gateway"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// unixConn takes over a file that is a unix socket.
func unixConn(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if unix, ok := conn.(*net.UnixConn); ok {
		return unix, nil
	}
	return nil, errors.Join(errors.New(file.Name()+" is not a unix socket"), err)
}

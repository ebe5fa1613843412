package buildkit

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/distribution/reference"
	dockerfile "github.com/moby/buildkit/frontend/dockerfile/builder"
	"github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/frontend/gateway/grpcclient"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
)

const (
	// FrontendCommand is the hidden subcommand under which the program must call [Frontend].
	FrontendCommand = "dockerfile-frontend"

	// A few lines of Dockerfile can expand to any size, which is why the frontend is a process.
	maxFrontendMemory = 256 << 20
	exitOutOfMemory   = 3
	// spareLife is how long a frontend that was started ahead waits for a build.
	spareLife = 10 * time.Second
)

// task is what a frontend reads from its standard input. Its bridge is the next file descriptor
// after the standard ones.
type task struct {
	Session string
	Options map[string]string
	Workers []client.WorkerInfo
}

// Frontend is the child process. It turns one Dockerfile into steps.
func Frontend() error {
	socket, err := net.FileConn(os.NewFile(3, "bridge"))
	if err != nil {
		return err
	}
	conn, err := connect(socket)
	if err != nil {
		return err
	}
	var t task
	if err := json.NewDecoder(os.Stdin).Decode(&t); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends when the gateway does
		os.Exit(1)
	}()
	go func() {
		used := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
		for range time.Tick(10 * time.Millisecond) {
			if metrics.Read(used); used[0].Value.Uint64() > maxFrontendMemory {
				os.Exit(exitOutOfMemory)
			}
		}
	}()
	c, err := grpcclient.New(context.Background(), t.Options, t.Session, "docker", bridge.NewLLBBridgeClient(conn), t.Workers)
	if err != nil {
		return err
	}
	return c.Run(context.Background(), func(ctx context.Context, c client.Client) (*client.Result, error) {
		return dockerfile.Build(ctx, stockClient{c})
	})
}

// isStock reports whether a request is for the image of Docker's own Dockerfile frontend, as
// "# syntax=docker/dockerfile:1" makes. The frontend that is built in stands in for it.
func isStock(frontend string, options map[string]string) bool {
	named, err := reference.ParseNormalizedNamed(options["source"])
	return frontend == "gateway.v0" && err == nil && named.Name() == "docker.io/docker/dockerfile"
}

type stockClient struct{ client.Client }

// Solve builds again in place of handing over to the stock image. By now the options say that
// the syntax line was followed.
func (s stockClient) Solve(ctx context.Context, request client.SolveRequest) (*client.Result, error) {
	if isStock(request.Frontend, request.FrontendOpt) {
		return dockerfile.Build(ctx, s.Client)
	}
	return s.Client.Solve(ctx, request)
}

// process is a frontend as the gateway holds it.
type process struct {
	*exec.Cmd
	input  io.Writer
	bridge net.Conn
}

// startProcess runs this program again, with nothing of the gateway's environment.
func startProcess() (p *process, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	defer theirs.Close()
	p = &process{Cmd: exec.Command(self, FrontendCommand)}
	// It mostly waits for the daemon, and seldom lives long enough to need a collection.
	p.Env, p.ExtraFiles = []string{"GOMAXPROCS=1", "GOGC=off", "GOMEMLIMIT=128MiB"}, []*os.File{theirs}
	if p.bridge, err = net.FileConn(ours); err != nil {
		return nil, err
	}
	if p.input, err = p.StdinPipe(); err == nil {
		err = p.Start()
	}
	if err != nil {
		return nil, errors.Join(err, p.bridge.Close())
	}
	return p, nil
}

func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // so that no other child inherits them
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "gateway"), os.NewFile(uintptr(fds[1]), "frontend"), nil
}

// end kills the process if it still runs, and says how it ended.
func (p *process) end() error {
	_, _ = p.Process.Kill(), p.bridge.Close() // either may have ended already
	return p.Wait()
}

// prepare starts a frontend ahead, unless one is waiting. A client opens its first tunnel some
// time before it builds, which is enough to hide the start of a process.
func (s *Service) prepare() {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if s.spare.Load() != nil {
		return
	}
	p, err := startProcess()
	if err != nil {
		return // the build will meet it again, and report it
	}
	s.spare.Store(p)
	time.AfterFunc(spareLife, func() {
		if s.spare.CompareAndSwap(p, nil) {
			_ = p.end() // says that it was killed
		}
	})
}

func (s *Service) takeProcess() (*process, error) {
	if p := s.spare.Swap(nil); p != nil {
		return p, nil
	}
	return startProcess()
}

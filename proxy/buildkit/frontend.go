package buildkit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"runtime/metrics"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/distribution/reference"
	dockerfile "github.com/moby/buildkit/frontend/dockerfile/builder"
	"github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/frontend/gateway/grpcclient"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/grpc/status"

	"dockgate/proxy/builder"
)

const (
	// FrontendCommand is the hidden subcommand under which the program must call [Frontend].
	FrontendCommand = "dockerfile-frontend"

	dockerfileFrontend = "dockerfile.v0"
	// A few lines of Dockerfile can expand to any size, which is why the frontend is a process.
	maxFrontendMemory = 256 << 20
	exitOutOfMemory   = 3
	// maxFrontends is how many run at once for one namespace or host-wide user. Others wait.
	maxFrontends = 8
)

// isStock reports whether a request is for the image of Docker's own Dockerfile frontend, as
// "# syntax=docker/dockerfile:1" makes. The frontend that is built in stands in for it.
func isStock(frontend string, options map[string]string) bool {
	named, err := reference.ParseNormalizedNamed(options["source"])
	return frontend == "gateway.v0" && err == nil && named.Name() == "docker.io/docker/dockerfile"
}

// Frontend turns one Dockerfile into steps, for the gateway at the other end of standard input and output.
func Frontend() error {
	go func() {
		used := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
		for range time.Tick(10 * time.Millisecond) {
			if metrics.Read(used); used[0].Value.Uint64() > maxFrontendMemory {
				os.Exit(exitOutOfMemory)
			}
		}
	}()
	return grpcclient.RunFromEnvironment(context.Background(), func(ctx context.Context, c client.Client) (*client.Result, error) {
		return dockerfile.Build(ctx, stockClient{c})
	})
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

// runFrontend serves the bridge to a child process until it returns its result.
func (b *build) runFrontend(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	found, _ := b.service.turns.LoadOrStore(b.refs, make(chan struct{}, maxFrontends))
	turn := found.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	child, conn, err := b.startFrontend(running, in.FrontendOpt)
	if err != nil {
		return nil, err
	}
	var returned atomic.Pointer[bridge.ReturnRequest]
	serve(conn, func(c *call) error {
		switch c.method {
		case bridgeService + "Inputs":
			return c.SendMsg(&bridge.InputsResponse{Definitions: in.FrontendInputs})
		case bridgeService + "Return":
			return unary(c, func(_ context.Context, result *bridge.ReturnRequest) (*opaque, error) {
				returned.Store(result)
				stop()
				return &opaque{}, nil
			})
		}
		c.ctx = b.onBridge(c.ctx)
		return b.explain(b.dispatch(c))
	})
	stop()
	err = child.Wait()
	switch result := returned.Load(); {
	case result.GetError() != nil:
		return nil, status.ErrorProto(result.Error)
	case result != nil:
		return &bridge.SolveResponse{Result: result.Result}, b.evaluate(ctx, in, result.Result)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case child.ProcessState.ExitCode() == exitOutOfMemory:
		return nil, builder.Invalid("reading the Dockerfile takes more than the limit of %d MiB of memory", maxFrontendMemory>>20)
	}
	return nil, builder.Invalid("the Dockerfile frontend ended without a result: %v", err)
}

// evaluate runs the steps behind a result now, if the request says so.
func (b *build) evaluate(ctx context.Context, in *bridge.SolveRequest, result *bridge.Result) error {
	for _, ref := range append(slices.Collect(maps.Values(result.GetRefs().GetRefs())), result.GetRef()) {
		if in.Evaluate && ref.GetId() != "" {
			if _, err := b.bridge.StatFile(ctx, &bridge.StatFileRequest{Ref: ref.Id, Path: "."}); err != nil {
				return err
			}
		}
	}
	return nil
}

// startFrontend starts this program again, as BuildKit starts a frontend's image. It gets nothing
// of the gateway's environment.
func (b *build) startFrontend(ctx context.Context, options map[string]string) (*exec.Cmd, net.Conn, error) {
	worker, err := b.worker()
	if err != nil {
		return nil, nil, err
	}
	workers, _ := json.Marshal([]client.WorkerInfo{{ID: worker.ID, Labels: worker.Labels, Platforms: pb.ToSpecPlatforms(worker.Platforms)}}) // strings always encode
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	child := exec.CommandContext(ctx, self, FrontendCommand)
	child.Env = []string{"BUILDKIT_SESSION_ID=" + b.session, "BUILDKIT_WORKERS=" + string(workers), "BUILDKIT_EXPORTEDPRODUCT=docker"}
	for key, value := range options {
		child.Env = append(child.Env, fmt.Sprintf("BUILDKIT_FRONTEND_OPT_%d=%s=%s", len(child.Env), key, value))
	}
	conn, stdio, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	defer stdio.Close() //nolint:errcheck // The child has its own copy.
	child.Stdin, child.Stdout = stdio, stdio
	if err := child.Start(); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return child, conn, nil
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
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
	file, theirs := os.NewFile(uintptr(fds[0]), "gateway"), os.NewFile(uintptr(fds[1]), "frontend")
	defer file.Close() //nolint:errcheck // The connection has its own copy.
	if ours, err = net.FileConn(file); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

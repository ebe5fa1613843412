package buildkit

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/distribution/reference"
	dockerfile "github.com/moby/buildkit/frontend/dockerfile/builder"
	"github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/frontend/gateway/grpcclient"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

const (
	// FrontendCommand is the hidden subcommand under which the program must call [Frontend].
	FrontendCommand = "dockerfile-frontend"

	exitOutOfMemory = 3
)

// task is one Dockerfile to turn into steps.
type task struct {
	Session string
	Options map[string]string
	Workers []client.WorkerInfo
	// Memory is how many bytes the process may take meanwhile.
	Memory int64
}

// Frontend is the child process. Its standard input is a socket, on which it gets one task after
// another, each with a socket of its own for the bridge. It ends when the gateway does.
func Frontend() error {
	gateway, err := unixConn(os.Stdin)
	if err != nil {
		return err
	}
	// If memory runs out between two looks of watch, the kernel ends this process and not the gateway.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) // only Linux has it
	for {
		socket, err := receiveSocket(gateway)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var t task
		if err := json.NewDecoder(gateway).Decode(&t); err != nil {
			return err
		}
		if err := t.run(socket); err != nil {
			return err
		}
	}
}

func receiveSocket(from *net.UnixConn) (net.Conn, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := from.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("the task has no socket"), err)
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return unixConn(os.NewFile(uintptr(fds[0]), "bridge"))
}

func (t task) run(socket net.Conn) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	debug.SetMemoryLimit(t.Memory * 3 / 4)
	go watch(ctx, t.Memory)
	conn, err := connect(socket, unmetered(), grpc.WithUnaryInterceptor(withPlainErrors))
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := grpcclient.New(ctx, t.Options, t.Session, "docker", bridge.NewLLBBridgeClient(conn), t.Workers)
	if err != nil {
		return err
	}
	// The outcome goes over the bridge, and the gateway hangs up without an answer.
	_ = c.Run(ctx, func(ctx context.Context, c client.Client) (*client.Result, error) {
		enableLabs(t.Options["source"])
		return dockerfile.Build(ctx, stockClient{c})
	})
	return nil
}

// withPlainErrors keeps gRPC's "rpc error: code = ..." out of the messages that the frontend wraps.
func withPlainErrors(
	ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	if err := invoke(ctx, method, in, out, conn, options...); err != nil {
		return plainError{status.Convert(err)}
	}
	return nil
}

type plainError struct{ status *status.Status }

func (e plainError) Error() string              { return e.status.Message() }
func (e plainError) GRPCStatus() *status.Status { return e.status }

var gatewayPID = os.Getppid()

// watch ends the process if its task takes too much memory, or outlives the gateway.
func watch(ctx context.Context, limit int64) {
	for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
		if memoryInUse() > uint64(limit) || os.Getppid() != gatewayPID {
			os.Exit(exitOutOfMemory)
		}
	}
}

func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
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
		enableLabs(request.FrontendOpt["source"])
		return dockerfile.Build(ctx, s.Client)
	}
	return s.Client.Solve(ctx, request)
}

package buildkit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/moby/buildkit/frontend/gateway/client"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/grpc/status"

	"dockgate/internal/budget"
	"dockgate/proxy/build"
)

const dockerfileFrontend = "dockerfile.v0"

// frontendMemory lists what a frontend may take. It gets the next amount if it runs out of one: a
// few lines of Dockerfile can expand to any size, which is why the frontend is a process.
var frontendMemory = []int64{24 << 20, 96 << 20}

// maxFrontendWait is how long a frontend waits for memory that other builds hold.
const maxFrontendWait = 2 * time.Minute

var errOutOfMemory = build.Invalid("reading the Dockerfile takes more than the limit of %d MiB of memory", slices.Max(frontendMemory)>>20)

// runFrontend has a child process turn a Dockerfile into steps.
func (j *job) runFrontend(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	for _, memory := range frontendMemory {
		result, err := j.runFrontendWithin(ctx, in, memory)
		if err == nil {
			return &bridge.SolveResponse{Result: result}, j.complete(ctx, in, result)
		}
		if !errors.Is(err, errOutOfMemory) {
			return nil, err
		}
	}
	return nil, errOutOfMemory
}

// reserveFrontend waits longer than a request would, as a frontend lasts while its base images are pulled.
func reserveFrontend(ctx context.Context, memory int64) (budget.Reservation, error) {
	for end := time.Now().Add(maxFrontendWait); ; time.Sleep(100 * time.Millisecond) {
		reserved, err := budget.Reserve(withoutWaiting(ctx), budget.Memory, memory, "reading a Dockerfile")
		if err == nil || ctx.Err() != nil {
			return reserved, err
		}
		if time.Now().After(end) {
			return budget.Reserve(ctx, budget.Memory, memory, "reading a Dockerfile")
		}
	}
}

func (j *job) runFrontendWithin(ctx context.Context, in *bridge.SolveRequest, memory int64) (*bridge.Result, error) {
	worker, err := j.worker(ctx)
	if err != nil {
		return nil, err
	}
	slots := j.service.frontends.slotsOf(j.refs)
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer slots.Release(1)
	reserved, err := reserveFrontend(ctx, memory)
	if err != nil {
		return nil, err
	}
	defer reserved.Release()
	child, done, err := j.service.frontends.take()
	if err != nil {
		return nil, err
	}
	options := map[string]string{} // the frontend adds to them
	maps.Copy(options, in.FrontendOpt)
	workers := []client.WorkerInfo{{ID: worker.ID, Labels: worker.Labels, Platforms: pb.ToSpecPlatforms(worker.Platforms)}}
	var result *bridge.ReturnRequest
	socket, err := child.begin(task{Session: j.session, Options: options, Workers: workers, Memory: memory})
	if err == nil {
		result = j.serveFrontend(ctx, socket, in)
	}
	succeeded := result != nil && result.Error == nil
	// One that failed may still be at work on a part of the Dockerfile, and an idle one is nobody's cost.
	reusable := succeeded && memory == frontendMemory[0]
	if !reusable {
		child.kill()
		<-child.exited
	}
	done(reusable)
	switch {
	case succeeded:
		return result.Result, nil
	case result != nil:
		return nil, status.ErrorProto(result.Error)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case child.ProcessState.ExitCode() == exitOutOfMemory:
		return nil, errOutOfMemory
	}
	return nil, errors.Join(fmt.Errorf("the Dockerfile frontend ended without a result: %v", child.ProcessState), err)
}

// serveFrontend serves the bridge until the frontend returns its result, or else ends.
func (j *job) serveFrontend(ctx context.Context, socket net.Conn, in *bridge.SolveRequest) *bridge.ReturnRequest {
	hangUp := func() { _ = socket.Close() } // it may be closed already
	defer context.AfterFunc(ctx, hangUp)()
	var returned atomic.Pointer[bridge.ReturnRequest]
	serve(socket, j.meter, func(c *call) error {
		switch c.method {
		case bridgeService + "Inputs":
			return c.SendMsg(&bridge.InputsResponse{Definitions: in.FrontendInputs})
		case bridgeService + "Return":
			return unary(c, func(_ context.Context, result *bridge.ReturnRequest) (*opaque, error) {
				returned.Store(result)
				hangUp()
				return &opaque{}, nil
			})
		}
		c.ctx = j.onBridge(c.ctx)
		return j.explain(j.dispatch(c))
	})
	return returned.Load()
}

// complete gives a frontend's result the steps behind it, which another target may build on, and
// runs them now if the request says so.
func (j *job) complete(ctx context.Context, in *bridge.SolveRequest, result *bridge.Result) error {
	for _, ref := range append(slices.Collect(maps.Values(result.GetRefs().GetRefs())), result.GetRef()) {
		if steps, known := j.definitions.Load(ref.GetId()); known {
			ref.Def = &pb.Definition{}
			if err := ref.Def.UnmarshalVT(steps.([]byte)); err != nil {
				return err
			}
		}
		if in.Evaluate && ref.GetId() != "" {
			if _, err := j.bridge.StatFile(ctx, &bridge.StatFileRequest{Ref: ref.Id, Path: "."}); err != nil {
				return err
			}
		}
	}
	return nil
}

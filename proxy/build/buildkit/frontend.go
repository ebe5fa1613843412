package buildkit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"

	"github.com/moby/buildkit/frontend/gateway/client"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/grpc/status"

	"dockgate/proxy/build"
)

const dockerfileFrontend = "dockerfile.v0"

// runFrontend has a child process turn a Dockerfile into steps.
func (b *job) runFrontend(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	worker, err := b.worker(ctx)
	if err != nil {
		return nil, err
	}
	child, done, err := b.service.frontends.take(ctx, b.refs)
	if err != nil {
		return nil, err
	}
	options := map[string]string{} // the frontend adds to them
	maps.Copy(options, in.FrontendOpt)
	workers := []client.WorkerInfo{{ID: worker.ID, Labels: worker.Labels, Platforms: pb.ToSpecPlatforms(worker.Platforms)}}
	var result *bridge.ReturnRequest
	socket, err := child.begin(task{b.session, options, workers})
	if err == nil {
		result = b.serveFrontend(ctx, socket, in)
	}
	// One that failed may still be at work on a part of the Dockerfile.
	reusable := result != nil && result.Error == nil
	if !reusable {
		child.kill()
		<-child.exited
	}
	switch done(reusable); {
	case reusable:
		return &bridge.SolveResponse{Result: result.Result}, b.complete(ctx, in, result.Result)
	case result != nil:
		return nil, status.ErrorProto(result.Error)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case child.ProcessState.ExitCode() == exitOutOfMemory:
		return nil, build.Invalid("reading the Dockerfile takes more than the limit of %d MiB of memory", maxFrontendMemory>>20)
	}
	return nil, errors.Join(fmt.Errorf("the Dockerfile frontend ended without a result: %v", child.ProcessState), err)
}

// serveFrontend serves the bridge until the frontend returns its result, or else ends.
func (b *job) serveFrontend(ctx context.Context, socket net.Conn, in *bridge.SolveRequest) *bridge.ReturnRequest {
	hangUp := func() { _ = socket.Close() } // it may be closed already
	defer context.AfterFunc(ctx, hangUp)()
	var returned atomic.Pointer[bridge.ReturnRequest]
	serve(socket, func(c *call) error {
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
		c.ctx = b.onBridge(c.ctx)
		return b.explain(b.dispatch(c))
	})
	return returned.Load()
}

// complete gives a frontend's result the steps behind it, which another target may build on, and
// runs them now if the request says so.
func (b *job) complete(ctx context.Context, in *bridge.SolveRequest, result *bridge.Result) error {
	for _, ref := range append(slices.Collect(maps.Values(result.GetRefs().GetRefs())), result.GetRef()) {
		if steps, known := b.definitions.Load(ref.GetId()); known {
			ref.Def = steps.(*pb.Definition)
		}
		if in.Evaluate && ref.GetId() != "" {
			if _, err := b.bridge.StatFile(ctx, &bridge.StatFileRequest{Ref: ref.Id, Path: "."}); err != nil {
				return err
			}
		}
	}
	return nil
}

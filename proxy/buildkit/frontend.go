package buildkit

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/moby/buildkit/frontend/gateway/client"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/grpc/status"

	"dockgate/proxy/builder"
)

const (
	dockerfileFrontend = "dockerfile.v0"
	// maxFrontends is how many run at once for one namespace or host-wide user. Others wait.
	maxFrontends = 8
)

// runFrontend serves the bridge to a child process until it returns its result.
func (b *build) runFrontend(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	worker, err := b.worker()
	if err != nil {
		return nil, err
	}
	found, _ := b.service.turns.LoadOrStore(b.refs, make(chan struct{}, maxFrontends))
	turn := found.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	child, err := b.service.takeProcess()
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = child.bridge.Close() } // it may be closed already
	defer context.AfterFunc(ctx, hangUp)()
	options := map[string]string{} // the frontend adds to them
	maps.Copy(options, in.FrontendOpt)
	workers := []client.WorkerInfo{{ID: worker.ID, Labels: worker.Labels, Platforms: pb.ToSpecPlatforms(worker.Platforms)}}
	_ = json.NewEncoder(child.input).Encode(task{b.session, options, workers}) // fails only if it has ended, which shows below

	var returned atomic.Pointer[bridge.ReturnRequest]
	serve(child.bridge, func(c *call) error {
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
	if result := returned.Load(); result != nil {
		go child.end() //nolint:errcheck // It has done its work.
		if result.Error != nil {
			return nil, status.ErrorProto(result.Error)
		}
		return &bridge.SolveResponse{Result: result.Result}, b.evaluate(ctx, in, result.Result)
	}
	switch err = child.end(); {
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

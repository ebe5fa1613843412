package buildkit

import (
	"context"
	"regexp"
	"slices"
	"strings"

	content "github.com/containerd/containerd/api/services/content/v1"
	control "github.com/moby/buildkit/api/services/control"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

const (
	controlService = "/moby.buildkit.v1.Control/"
	bridgeService  = "/moby.buildkit.v1.frontend.LLBBridge/"
	contentService = "/containerd.services.content.v1.Content/"
	exportTraces   = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

	// refHeader names the build that a call on the bridge belongs to.
	refHeader = "buildkit-controlapi-buildid"
)

// dispatch is the list of methods that a client may call.
func (t *Tunnel) dispatch(c *call) (err error) {
	defer engine.Contain(&err)
	switch c.method {
	case controlService + "ListWorkers":
		return unary(c, t.listWorkers)
	case controlService + "Info", exportTraces:
		return pass(t.daemon, c)
	case controlService + "Solve":
		return unary(c, t.solve)
	case controlService + "Status":
		return t.progress(c)
	case controlService + "Session":
		return t.tunneledSession(c)
	case controlService + "ListenBuildHistory":
		return relay(t, c, t.admitHistory, t.ownRecord)
	case controlService + "UpdateBuildHistory":
		return relay(t, c, func(in *control.UpdateBuildHistoryRequest) error { return t.refs.claim(&in.Ref) }, all[opaque])
	case controlService + "DiskUsage":
		return t.wholeCache(c, "get system/df", func() error { return c.SendMsg(&control.DiskUsageResponse{}) })
	case controlService + "Prune":
		return t.wholeCache(c, "deletecollection builds", func() error { return t.pruneOwn(c) })
	case contentService + "Info":
		return relay(t, c, func(in *content.InfoRequest) error { return t.requireBlob(in.Digest) }, all[opaque])
	case contentService + "Read":
		return relay(t, c, func(in *content.ReadContentRequest) error { return t.requireBlob(in.Digest) }, all[opaque])
	}
	if !strings.HasPrefix(c.method, bridgeService) {
		return unknownMethod(c)
	}
	ref := c.header(refHeader)
	if err := t.refs.claim(&ref); err != nil {
		return err
	}
	c.ctx = metadata.AppendToOutgoingContext(c.ctx, refHeader, ref)
	if c.method == bridgeService+"Ping" { // it can precede the Solve, and the daemon holds it until then
		return unary(c, t.ping)
	}
	// The bridge reaches the build's session, so it is only for the connection that started it.
	running, found := t.builds.Load(ref)
	if !found {
		return status.Errorf(codes.NotFound, "no such job %s", c.header(refHeader))
	}
	return running.(*job).dispatch(c)
}

// dispatch is the list of the bridge's methods, for clients and frontends.
func (j *job) dispatch(c *call) (err error) {
	defer engine.Contain(&err)
	switch strings.TrimPrefix(c.method, bridgeService) {
	case "Ping":
		return unary(c, j.knownPong)
	case "Inputs", "ReadFile", "ReadDir", "StatFile", "Evaluate", "Warn":
		return pass(j.daemon, c)
	case "Return":
		return unary(c, j.finish)
	case "Solve":
		return unary(c, j.solveStep)
	case "ResolveImageConfig":
		return unary(c, j.resolveImageConfig)
	case "ResolveSourceMeta":
		return unary(c, j.resolveSourceMeta)
	case "NewContainer", "ReleaseContainer", "ExecProcess", "ReadFileContainer", "ReadDirContainer", "StatFileContainer":
		if err := j.Unchecked(c.ctx, "a container inside a build, as docker buildx debug makes"); err != nil {
			return err
		}
		return pass(j.daemon, c)
	}
	return unknownMethod(c)
}

func (t *Tunnel) ping(ctx context.Context, in *bridge.PingRequest) (*bridge.PongResponse, error) {
	pong, err := t.bridge.Ping(ctx, in)
	if err == nil {
		t.pong.Store(pong)
	}
	return pong, err
}

// knownPong saves the trip if the client has asked.
func (t *Tunnel) knownPong(ctx context.Context, in *bridge.PingRequest) (*bridge.PongResponse, error) {
	if pong := t.pong.Load(); pong != nil {
		return pong, nil
	}
	return t.ping(ctx, in)
}

// uncheckedHostWide is what it takes to reach BuildKit with no mediator.
const uncheckedHostWide = `a host-wide certificate with privileges "unchecked-build", which is root`

func unknownMethod(c *call) error {
	return status.Errorf(codes.Unimplemented,
		"dockgate does not serve the method %s; it needs %s", build.Quote(c.method), uncheckedHostWide)
}

// wholeCache serves a call on the build cache, of which no part is a namespace's. That gets nothing.
func (t *Tunnel) wholeCache(c *call, need engine.Right, inNamespace func() error) error {
	if err := t.RequireRight(c.ctx, need, ""); err != nil {
		return err
	}
	if !t.scope.holdsCache() {
		return inNamespace()
	}
	return pass(t.daemon, c)
}

// progress serves Status, which ends in silence if the job is refused: Solve says why.
func (t *Tunnel) progress(c *call) error {
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	c.ctx = ctx
	var ref string
	defer func() { t.watchers.Delete(ref) }()
	err := relay(t, c, func(in *control.StatusRequest) error {
		err := t.refs.claim(&in.Ref)
		ref = in.Ref
		if err == nil {
			context.AfterFunc(t.refusalOf(ref).happened, stop)
		}
		return err
	}, func(progress *control.StatusResponse) bool {
		// Not sooner, as the daemon's header must go first. The relay reports a client that left.
		t.watchers.LoadOrStore(ref, func(more *control.StatusResponse) { _ = c.SendMsg(more) })
		return t.plainStatus(progress)
	})
	if running, found := t.builds.Load(ref); found && err == nil { // the gateway may have a push to report
		select {
		case <-running.(*job).running.Done():
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil && c.Context().Err() == nil {
		return nil
	}
	return err
}

var namesUnnamed = regexp.MustCompile(`^(naming|unpacking) to ` + regexp.QuoteMeta(images.Registry) + `/[^/]+/id:`)

// plainStatus maps the names in progress. What the steps print is left alone.
func (t *Tunnel) plainStatus(progress *control.StatusResponse) bool {
	for _, vertex := range progress.Vertexes {
		vertex.Name = t.Text(vertex.Name)
		vertex.Error = t.Text(vertex.Error)
	}
	// The tag of an image without a name would pass for its ID.
	progress.Statuses = slices.DeleteFunc(progress.Statuses, func(task *control.VertexStatus) bool {
		return namesUnnamed.MatchString(task.ID)
	})
	for _, task := range progress.Statuses {
		task.ID = t.Text(task.ID)
		task.Name = t.Text(task.Name)
	}
	return true
}

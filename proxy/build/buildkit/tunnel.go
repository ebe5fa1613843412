// Package buildkit stands between a client and the daemon's BuildKit. It terminates the gRPC
// tunnel, serves listed methods only, and checks and rewrites every step before BuildKit sees it.
//
// BuildKit's own Dockerfile frontend would make those steps inside the daemon, out of sight. So the
// gateway runs the frontend, as a child process that is one more client of the same checks.
//
// Clients choose build refs and session IDs, and BuildKit gives either to whoever names it. Each
// gets a prefix that stands for its owner, so ownership needs no state.
package buildkit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	control "github.com/moby/buildkit/api/services/control"
	apitypes "github.com/moby/buildkit/api/types"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/keylock"
	"dockgate/proxy/build"
)

const (
	// maxMessage is BuildKit's own limit.
	maxMessage = 16 << 20
	// maxCalls bounds the calls that are open on one tunnel. A build holds about four.
	maxCalls = 1024
	// freeCalls is how many of them a connection's own reservation covers. Each further one takes callCost.
	freeCalls = 8
	callCost  = 64 << 10
	// maxHeader bounds the metadata of a call.
	maxHeader = 32 << 10
	// window is how much of a call may be in flight. A fixed one saves the pings that size it.
	window = 1 << 20
)

// Service holds what all builds share. The zero value is ready to use.
type Service struct {
	cancels   sync.Map // of *context.CancelFunc, by owned ID: the builds that came by POST /build
	sessions  sync.Map // of *grpc.ClientConn, by owned ID: the sessions that are relayed
	lookups   keylock.Table
	frontends frontends
}

// owner is the prefix of the IDs that belong to someone. All have one length.
type owner string

func ownerOf(tenant build.Tenant, user string) owner {
	sum := sha256.Sum256([]byte(string(tenant) + "/" + user))
	return owner("dockgate-" + hex.EncodeToString(sum[:12]) + "-")
}

// sessionsOf is the user: a session serves files and credentials, which colleagues do not share.
func sessionsOf(r *build.Requester) owner { return ownerOf(r.Tenant, r.User) }

// A colon is not among these, as BuildKit drops what is before it when it looks a session up.
var validID = regexp.MustCompile(`^[\w.-]*$`)

// claim makes *id one of the owner's. It may be one already.
func (o owner) claim(id *string) error {
	if len(*id) > 256 || !validID.MatchString(*id) {
		return build.Invalid("%s is not valid as the ID of a build or session", build.Quote(*id))
	}
	*id = string(o) + strings.TrimPrefix(*id, string(o))
	return nil
}

const sessionHeaders = "X-Docker-Expose-Session-"

// ClaimSession makes the session that header describes the requester's. The shared key names the
// copy of a context that BuildKit keeps between builds.
func ClaimSession(r *build.Requester, header http.Header) error {
	id := header.Get(sessionHeaders + "Uuid")
	err := sessionsOf(r).claim(&id)
	header.Set(sessionHeaders+"Uuid", id)
	header.Set(sessionHeaders+"Sharedkey", string(sessionsOf(r))+header.Get(sessionHeaders+"Sharedkey"))
	return err
}

// Tunnel is one requester's connection to BuildKit.
type Tunnel struct {
	*build.Requester
	service        *Service
	log            *slog.Logger
	scope          scope
	refs, sessions owner

	meter   *meter
	daemon  *grpc.ClientConn
	control control.ControlClient
	bridge  bridge.LLBBridgeClient
	// The latest replies that describe the builder.
	workers atomic.Pointer[control.ListWorkersResponse]
	pong    atomic.Pointer[bridge.PongResponse]

	// contentSession opens the session of [Tunnel.serveContent] on its first call, and returns its ID.
	contentSession func() (string, error)
	// uploadSession is the session of [Tunnel.upload], which is the gateway's own.
	uploadSession string
	// attests is [Tunnel.canAttest], once it is known.
	attests atomic.Pointer[bool]

	builds   sync.Map // of *job, by owned ref: those that this tunnel started and that still run
	refusals sync.Map // of refusal, by owned ref
	watchers sync.Map // of func(*control.StatusResponse), by owned ref: where progress goes
	blobs    sync.Map // the digests in the history records that the client was sent
}

// Open takes over a connection that the daemon has upgraded for /grpc. The caller closes the Tunnel.
// Its memory is charged to the request that ctx belongs to.
func (s *Service) Open(ctx context.Context, requester *build.Requester, daemon net.Conn, log *slog.Logger) (*Tunnel, error) {
	m, err := newMeter(ctx)
	if err != nil {
		return nil, errors.Join(err, daemon.Close())
	}
	go s.frontends.prepare()
	conn, err := connect(daemon, m)
	if err != nil {
		return nil, errors.Join(err, daemon.Close())
	}
	t := &Tunnel{
		Requester: requester, service: s, log: log,
		scope: scopeOf(requester), refs: scopeOf(requester).refs(), sessions: sessionsOf(requester),
		meter: m, daemon: conn, control: control.NewControlClient(conn), bridge: bridge.NewLLBBridgeClient(conn),
	}
	t.contentSession = sync.OnceValues(t.serveContent)
	return t, nil
}

func (t *Tunnel) listWorkers(ctx context.Context, in *control.ListWorkersRequest) (*control.ListWorkersResponse, error) {
	reply, err := t.control.ListWorkers(ctx, in)
	if err == nil && len(in.Filter) == 0 {
		t.workers.Store(reply)
	}
	return reply, err
}

// worker describes the daemon's builder. buildx has asked for that before it builds.
func (t *Tunnel) worker(ctx context.Context) (*apitypes.WorkerRecord, error) {
	if t.workers.Load() == nil {
		if _, err := t.listWorkers(ctx, &control.ListWorkersRequest{}); err != nil {
			return nil, err
		}
	}
	if records := t.workers.Load().Record; len(records) > 0 && len(records[0].Platforms) > 0 {
		return records[0], nil
	}
	return nil, status.Error(codes.Unavailable, "BuildKit has no worker")
}

// Dial is [Service.Open] on a new connection, which ends with ctx.
func (s *Service) Dial(ctx context.Context, requester *build.Requester, log *slog.Logger) (*Tunnel, error) {
	upgraded, err := upgrade(ctx, requester.Daemon)
	if err != nil {
		return nil, err
	}
	return s.Open(ctx, requester, upgraded, log)
}

// upgrade opens a connection to the daemon's BuildKit.
func upgrade(ctx context.Context, upstream *daemon.Client) (net.Conn, error) {
	request := daemon.Request{Method: http.MethodPost, Path: "/grpc", Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}}}
	reply, err := upstream.Send(ctx, request) //nolint:bodyclose // It is the tunnel, or ReadError closes it.
	if err != nil {
		return nil, err
	}
	if upgraded := daemon.Hijacked(reply); upgraded != nil {
		return upgraded, nil
	}
	return nil, engine.ReadError(reply)
}

// Close ends the connection to the daemon, which cancels the builds on it.
func (t *Tunnel) Close() { _ = t.daemon.Close() } // fails only the second time

// Serve answers the client's calls until it leaves.
func (t *Tunnel) Serve(client net.Conn) {
	serve(client, t.meter, func(c *call) error { return t.explain(t.dispatch(c)) })
}

// Refuse answers every call of a client with the refusal. buildx shows that, and would hide a
// refused upgrade.
func Refuse(client net.Conn, refusal string) {
	serve(client, unmetered(), func(*call) error { return status.Error(codes.PermissionDenied, refusal) })
}

// explain turns any failure into one for the client, with plain names.
func (t *Tunnel) explain(err error) error {
	if err == nil {
		return nil
	}
	if s, ok := status.FromError(err); ok {
		told := s.Proto()
		told.Message = t.Text(told.Message)
		return status.ErrorProto(told)
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	failure := engine.AsError(err)
	code := codes.Unknown
	if failure.Status == http.StatusForbidden {
		code = codes.PermissionDenied
	}
	if failure.Cause != nil {
		t.log.Error("build failed", "user", t.User, "error", err)
	}
	return status.Error(code, t.Text(failure.Message))
}

// containerdStore reports whether the daemon keeps its images in containerd.
func (t *Tunnel) containerdStore(ctx context.Context) (bool, error) {
	worker, err := t.worker(ctx)
	_, found := worker.GetLabels()["org.mobyproject.buildkit.worker.snapshotter"]
	return found, err
}

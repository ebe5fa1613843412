// Package mediator holds the handlers of the build routes, which both scopes use. It puts the
// package buildkit or classic between the client and the daemon's builder.
package mediator

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/proxy/api"
	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
	"dockgate/proxy/images"
)

// Mediator holds what all builds share.
type Mediator struct {
	daemon    *daemon.Client // does what an allowed build implies
	log       *slog.Logger
	state     *build.State
	temporary *build.TemporaryTags
	buildkit  buildkit.Service
}

// New makes the mediator of a gateway with that journal and state folder.
func New(client *daemon.Client, work *journal.Journal, stateDir string, log *slog.Logger) *Mediator {
	return &Mediator{daemon: client, log: log, state: build.NewState(stateDir), temporary: build.NewTemporaryTags(client, work)}
}

// PrepareForHost is the [api.Handler] of the build routes for a host-wide user. One who holds
// unchecked-build is left alone with the daemon's builder.
func (m *Mediator) PrepareForHost(ctx context.Context, call *api.Call, store *images.Store) (*api.Plan, error) {
	requester := m.newRequester(call, build.Host{Images: store})
	unchecked := host.UncheckedBuild.For("docker build")
	if !requester.May(ctx, unchecked) {
		return m.prepare(request{ctx: ctx, call: call, requester: requester, images: store, text: requester.Text})
	}
	if err := requester.Require(ctx, unchecked); err != nil { // this puts it in the audit log
		return nil, err
	}
	return call.NewPlan()
}

// PrepareForNamespace is the [api.Handler] of the build routes in a namespace, where unchecked-build
// lifts checks and never the mapping of names. text puts the daemon's messages in the user's view.
func (m *Mediator) PrepareForNamespace(
	ctx context.Context, call *api.Call, own images.View, defaults policy.Defaults,
	cgroupParent func(context.Context) (string, error), text func(string) string,
) (*api.Plan, error) {
	tenant, err := m.state.Tenant(string(own.Namespace))
	if err != nil {
		return nil, err
	}
	requester := m.newRequester(call, &build.Namespace{Images: own, Defaults: defaults, CgroupParent: cgroupParent, TemporaryTags: m.temporary})
	requester.Tenant = tenant
	return m.prepare(request{ctx: ctx, call: call, requester: requester, images: own.Store, text: text})
}

func (m *Mediator) newRequester(call *api.Call, scope build.Scope) *build.Requester {
	return &build.Requester{
		User: call.User.Name, Scope: scope, Lookups: call.Daemon, Daemon: m.daemon, Checker: call.Latest(), Judge: call.Judge,
		RecordBuild: call.RecordBuild,
		Admit:       call.AdmitBuild,
	}
}

// request is one call of a build route.
type request struct {
	*Mediator
	// ctx lasts as long as the request, and has its budget.
	ctx       context.Context
	call      *api.Call
	requester *build.Requester
	images    *images.Store
	text      func(string) string // puts the daemon's messages in the user's view
}

var handlers = engine.Table(map[string]func(request, *api.Plan) error{
	"POST /build":        request.build,
	"POST /build/cancel": request.cancel,
	"POST /grpc":         request.tunnel,
	"POST /session":      request.session,
})

func (m *Mediator) prepare(r request) (*api.Plan, error) {
	plan, err := r.call.NewPlan()
	if err != nil {
		return nil, err
	}
	r.Mediator = m
	return plan, handlers[r.call.Route](r, plan)
}

// UsesBuildKit reports whether a POST /build is for BuildKit, and not the classic builder.
func UsesBuildKit(r *engine.Request) bool { return r.Query.Get("version") == "2" }

func (r request) build(plan *api.Plan) error {
	if !UsesBuildKit(r.call.Request) {
		job := &classic.Build{
			Requester: r.requester, Request: plan.Request, State: r.state, Images: r.images, Plain: r.text, Send: plan.Call,
		}
		plan.Call = job.Run
		return nil
	}
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		tunnel, err := r.buildkit.Dial(ctx, r.requester, r.log)
		if err != nil {
			return nil, err
		}
		return tunnel.Build(ctx, r.call.Request) // the tunnel maps the names
	}
	return nil
}

// cancel concerns only BuildKit, as the classic builder has no IDs.
func (r request) cancel(plan *api.Plan) error {
	id := r.call.Query.Get("id")
	if id == "" {
		return build.Invalid("build ID not provided")
	}
	plan.Call = func(context.Context) (*http.Response, error) {
		r.buildkit.Cancel(r.requester, id)
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
	}
	return nil
}

func (r request) tunnel(plan *api.Plan) error {
	plan.Join = func(client, upstream daemon.Duplex) error {
		tunnel, err := r.buildkit.Open(r.ctx, r.requester, upstream, r.log)
		if err != nil {
			return errors.Join(err, client.Close())
		}
		defer tunnel.Close()
		tunnel.Serve(client)
		return nil
	}
	return nil
}

func (r request) session(plan *api.Plan) error {
	header := r.call.Header.Clone()
	plan.Request.Header = header
	if err := buildkit.ClaimSession(r.requester, header); err != nil {
		return err
	}
	if buildkit.NeedsRelay(r.requester, header) {
		plan.Join = func(client, upstream daemon.Duplex) error {
			return r.buildkit.Relay(r.ctx, r.requester, header, client, upstream)
		}
	}
	return nil
}

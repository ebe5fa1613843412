// Package mediator holds the handlers of the build routes, which both scopes use. It puts the
// package buildkit or classic between the client and the daemon's builder.
package mediator

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/api"
	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
	"dockgate/proxy/images"
)

// Mediator holds what all builds share. Set the exported fields before use.
type Mediator struct {
	// Daemon does what an allowed build implies.
	Daemon *daemon.Client
	State  *build.State
	Log    *slog.Logger

	buildkit buildkit.Service
}

// NewCaller describes the user behind a build request, who sees the images in view.
func (m *Mediator) NewCaller(call *api.Call, view images.View) *build.Caller {
	return &build.Caller{
		User: call.User.Name, Namespace: call.Namespace, Images: view,
		Lookups: call.Daemon, Daemon: m.Daemon, Judge: call.Judge,
	}
}

// request is one call of a build route.
type request struct {
	*Mediator
	// ctx lasts as long as the request, and has its budget.
	ctx    context.Context
	call   *api.Call
	caller *build.Caller
	text   func(string) string // puts the daemon's messages in the user's view
}

var handlers = engine.Table(map[string]func(request, *api.Plan) error{
	"POST /build":        request.build,
	"POST /build/cancel": request.cancel,
	"POST /grpc":         request.tunnel,
	"POST /session":      request.session,
})

// Prepare is the [api.Handler] of the build routes.
func (m *Mediator) Prepare(ctx context.Context, call *api.Call, caller *build.Caller, text func(string) string) (*api.Plan, error) {
	plan, err := call.NewPlan()
	if err != nil {
		return nil, err
	}
	caller.Tenant, err = m.State.Tenant(call.Namespace)
	if err != nil {
		return nil, err
	}
	return plan, handlers[call.Route](request{m, ctx, call, caller, text}, plan)
}

// UsesBuildKit reports whether a POST /build is for BuildKit, and not the classic builder.
func UsesBuildKit(r *engine.Request) bool { return r.Query.Get("version") == "2" }

func (r request) build(plan *api.Plan) error {
	if !UsesBuildKit(r.call.Request) {
		job := &classic.Build{Caller: r.caller, Request: plan.Request, State: r.State, Plain: r.text, Send: plan.Call}
		plan.Call = job.Run
		return nil
	}
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		tunnel, err := r.buildkit.Dial(ctx, r.caller, r.Log)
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
		r.buildkit.Cancel(r.caller, id)
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
	}
	return nil
}

func (r request) tunnel(plan *api.Plan) error {
	plan.Join = func(client, upstream daemon.Duplex) error {
		tunnel, err := r.buildkit.Open(r.ctx, r.caller, upstream, r.Log)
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
	if err := buildkit.ClaimSession(r.caller, header); err != nil {
		return err
	}
	if buildkit.NeedsRelay(r.caller, header) {
		plan.Join = func(client, upstream daemon.Duplex) error {
			return r.buildkit.Relay(r.ctx, r.caller, header, client, upstream)
		}
	}
	return nil
}

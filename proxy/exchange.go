package proxy

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"dockgate/authz"
	"dockgate/authz/plugin"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/span"
	"dockgate/proxy/admin"
	"dockgate/proxy/api"
	"dockgate/proxy/login"
)

// exchange is one request on its way through the stages. It is the [api.Gateway] of that request.
type exchange struct {
	api.Call
	gateway *Gateway
	ctx     context.Context
	w       http.ResponseWriter
	r       *http.Request
	conn    *conn
	// rights takes the place of the policy's chain for a [member].
	rights authz.Authorizer

	// Each of these is set by one stage.
	checker  authz.Checker
	policy   *policy.Snapshot
	limits   *policy.Namespace // nil for a host-wide request
	scope    api.Scope
	hideEnv  bool
	admitted bool
	plan     *api.Plan
	review   *plugin.Review
	login    *login.Call
	status   int // once the reply has begun

	endpoint *admin.Endpoint // in place of a route, for one of the gateway's own

	seen  observation
	usage usage
}

func (g *Gateway) newExchange(ctx context.Context, r *http.Request) *exchange {
	x := &exchange{gateway: g, ctx: ctx, r: r}
	x.Gateway = x
	x.Checker = &x.checker
	x.Daemon = g.Lookups
	x.HostPaths = g.hostPaths
	x.OwnPorts = g.OwnPorts
	return x
}

// Send implements [api.Gateway].
func (x *exchange) Send(ctx context.Context, request *engine.Request) (reply *http.Response, err error) {
	ctx, s := span.Start(ctx, "daemon", trace.WithSpanKind(trace.SpanKindClient))
	defer func() { span.End(s, err) }()
	out, err := request.HTTP(ctx)
	if err != nil {
		return nil, err
	}
	span.Inject(ctx, out.Header)
	reply, err = x.gateway.upstream.RoundTrip(out)
	if err == nil && s.IsRecording() {
		s.SetAttributes(
			attribute.String("http.request.method", out.Method),
			attribute.String("url.template", request.Route.Path),
			attribute.Int("http.response.status_code", reply.StatusCode),
		)
	}
	return reply, err
}

// Latest implements [api.Gateway].
func (x *exchange) Latest() *authz.Checker {
	return x.Under(authz.Func(func(ctx context.Context, a authz.Attributes) (authz.Decision, string, error) {
		return x.gateway.Policy.Latest().Within(x.Identity.Bounds).Authorize(ctx, a)
	}))
}

// Judge implements [api.Gateway]. A tunnel outlasts the calls in it, so a refusal there is an
// audit event of its own.
func (x *exchange) Judge(check func(*authz.Call) error) error {
	inner := x.gateway.newExchange(x.ctx, x.r)
	inner.seen.received = time.Now()
	inner.Identity = x.Identity
	inner.Request = x.Request
	inner.Objects = x.Objects
	inner.checker = authz.Checker{User: x.User, Namespace: x.Namespace, Authorizer: x.gateway.Policy.Latest().Within(x.Identity.Bounds)}
	err := check(&inner.Call.Call)
	if err != nil && x.Route.Has(engine.Tunnel) {
		inner.status = engine.AsError(err).Status
		x.gateway.finishRecord(inner, err)
		return err
	}
	for _, answer := range inner.Answers() {
		x.Record(answer)
	}
	return err
}

// inUsersView maps the stored names in a failure.
func (x *exchange) inUsersView(err error) error {
	if err == nil || x.Objects == nil { // it failed before it had a scope
		return err
	}
	mapped := *engine.AsError(err)
	mapped.Message = x.scope.Text(mapped.Message)
	return &mapped
}

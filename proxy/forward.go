package proxy

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"dockgate/internal/span"
)

// forward sends the request, and returns as soon as the reply's header is in.
func (g *Gateway) forward(x *exchange) (*http.Response, error) {
	if err := g.countForwarded(x); err != nil {
		return nil, err
	}
	if err := g.hostPaths.Prepare(x.ctx, x.grant.Subpaths()); err != nil {
		return nil, err
	}
	send := func(ctx context.Context) (*http.Response, error) { return g.send(ctx, x) }
	if x.builder != nil {
		send = func(ctx context.Context) (*http.Response, error) { return g.sendBuild(ctx, x) }
	}
	replied, err := g.namespaces.ImageStore().UseNamed(x.ctx, x.Request, x.scope == nil)
	if err != nil {
		return nil, err
	}
	defer replied()
	switch {
	case x.scope != nil:
		return x.sockets.Forward(x.ctx, func(ctx context.Context) (*http.Response, error) { return x.scope.Forward(ctx, send) })
	case x.Route.Resource == "events":
		return g.events.Open(x.ctx, x.Request, nil, send)
	}
	return x.sockets.Forward(x.ctx, g.namespaces.ImageStore().ForHost(x.Request, x.User.Name, send))
}

// send makes the one call to the daemon that the request now describes.
func (g *Gateway) send(ctx context.Context, x *exchange) (reply *http.Response, err error) {
	ctx, s := span.Start(ctx, "daemon", trace.WithSpanKind(trace.SpanKindClient))
	defer func() { span.End(s, err) }()
	out, err := x.HTTP(ctx)
	if err != nil {
		return nil, err
	}
	span.Inject(ctx, out.Header)
	if reply, err = g.upstream.RoundTrip(out); err == nil && s.IsRecording() {
		s.SetAttributes(attribute.String("http.request.method", out.Method), attribute.String("url.template", x.Route.Path), attribute.Int("http.response.status_code", reply.StatusCode))
	}
	return reply, err
}

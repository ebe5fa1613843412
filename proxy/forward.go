package proxy

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"dockgate/engine"
	"dockgate/internal/span"
)

// forward sends the request, and returns as soon as the reply's header is in.
func (g *Gateway) forward(x *exchange) (*http.Response, error) {
	if x.Route.Has(engine.Stream | engine.Upload | engine.Hijack) {
		if err := g.countAsStream(x); err != nil {
			return nil, err
		}
	}
	if err := g.awaitLoans(x); err != nil {
		return nil, err
	}
	send := func(ctx context.Context) (*http.Response, error) { return g.send(ctx, x) }
	if x.builder != nil {
		send = func(ctx context.Context) (*http.Response, error) { return g.sendBuild(ctx, x) }
	}
	switch {
	case x.scope != nil:
		return x.sockets.Forward(x.ctx, func(ctx context.Context) (*http.Response, error) { return x.scope.Forward(ctx, send) })
	case x.Route.Resource == "events":
		return g.events.Open(x.ctx, x.Request, nil, send)
	}
	return x.sockets.Forward(x.ctx, send)
}

// awaitLoans keeps a request that names images of the host's apart from the pushes that borrow their tags.
func (g *Gateway) awaitLoans(x *exchange) error {
	for _, ref := range x.Refs {
		if ref.Kind == engine.Image && ref.Intent != engine.Remote && (x.scope == nil || ref.Borrowed) {
			if err := g.namespaces.ImageStore().Use(x.ctx, ref.Typed); err != nil {
				return err
			}
		}
	}
	return nil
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

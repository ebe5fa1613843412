package proxy

import (
	"cmp"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/internal/span"
)

// lookups carries the gateway's own reads. They pass the authorizers as the look-up user, and skip plugins.
type lookups struct {
	gateway *Gateway
	user    authz.User
}

func (l *lookups) RoundTrip(r *http.Request) (reply *http.Response, err error) {
	request, err := engine.ParseTarget(r.Method, r.URL)
	if err != nil {
		return nil, err
	}
	ctx, s := span.Start(r.Context(), "look-up", trace.WithSpanKind(trace.SpanKindClient))
	defer func() { span.End(s, err) }()
	if s.IsRecording() {
		s.SetAttributes(
			attribute.String("user.name", l.user.Name),
			attribute.String("http.request.method", r.Method),
			attribute.String("url.template", request.Route.Path),
		)
	}
	checker := authz.Checker{User: l.user, Authorizer: l.gateway.Policy.Current().Lookups}
	right := cmp.Or(request.Route.LookupRight, request.Route.Right)
	question := authz.Attributes{Name: request.NameInPath()} // as it is: finding the real name is this call's job
	question.Verb, question.Resource, question.Subresource = right.Split()
	if !request.Route.OnResource() {
		question.Path = request.Path
	}
	if err := checker.Ask(ctx, question).Refusal(); err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		message := "the gateway's look-up user may not " + string(right) + "; its log has the cause"
		return nil, &engine.Error{Status: http.StatusInternalServerError, Message: message, Cause: err}
	}
	span.Inject(ctx, r.Header)
	return l.gateway.upstream.RoundTrip(r)
}

package proxy

import (
	"net"
	"net/http"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"dockgate/engine"
	"dockgate/internal/span"
	"dockgate/proxy/audit"
	"dockgate/proxy/telemetry"
)

// traceStage puts what follows under a child span, until end is called with the stage's result.
func (x *exchange) traceStage(name string) (end func(*error)) {
	if !span.Recording(x.ctx) {
		return func(*error) {}
	}
	outer := x.ctx
	inner, s := span.Start(outer, name)
	x.ctx = inner
	return func(err *error) {
		x.ctx = outer
		if *err == nil {
			s.SetAttributes(attribute.String("dockgate.decision", audit.Allow))
		} else {
			reason := x.describe(engine.AsError(*err)).Message()
			s.SetAttributes(attribute.String("dockgate.decision", audit.Forbid), attribute.String("dockgate.reason", reason))
		}
		s.End()
	}
}

// endSpan describes the request by the HTTP semantic conventions. It leaves the query out, as
// that may hold secrets.
func (x *exchange) endSpan(outcome telemetry.Outcome, failure *engine.Error) {
	s := x.seen.span
	defer s.End()
	if !s.IsRecording() {
		return
	}
	call := x.describe(failure)
	object, method := call.Object(), "_OTHER"
	text := func(key, value string) {
		if value != "" {
			s.SetAttributes(attribute.String(key, audit.Clip(value)))
		}
	}
	if route := outcome.Route; route != nil {
		method = route.Method
		s.SetName(method + " " + route.Path)
		text("http.route", route.Path)
		text("dockgate.verb", route.Verb)
	} else {
		text("http.request.method_original", x.r.Method)
	}
	if x.Identity != nil {
		text("user.name", x.Identity.User)
	}
	scheme := "http"
	if x.r.TLS != nil {
		scheme = "https"
	}
	client, _, _ := net.SplitHostPort(x.r.RemoteAddr) // empty on a unix socket
	text("http.request.method", method)
	text("url.scheme", scheme)
	text("url.path", x.r.URL.EscapedPath())
	text("client.address", client)
	text("user_agent.original", x.r.UserAgent())
	text("dockgate.namespace", object.Namespace)
	text("dockgate.resource", object.FullResource())
	text("dockgate.name", object.Name)
	text("dockgate.decision", outcome.Decision())
	text("dockgate.reason", call.Reason())
	text("dockgate.audit_id", x.seen.auditID)
	s.SetAttributes(attribute.Int("http.response.status_code", x.status))
	if x.status >= http.StatusInternalServerError {
		text("error.type", strconv.Itoa(x.status))
		s.SetStatus(codes.Error, call.Message())
	}
}

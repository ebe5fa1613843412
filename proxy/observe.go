package proxy

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"dockgate/engine"
	"dockgate/proxy/audit"
	"dockgate/proxy/telemetry"
)

// Observers record what the gateway does. Any of them may be nil.
type Observers struct {
	Audit   *audit.Log
	Tracing *telemetry.Tracing
	Metrics *telemetry.Metrics

	unfinished atomic.Int64 // calls whose start is in the audit log, and not yet their end
}

// observation is what an exchange keeps for the observers.
type observation struct {
	received  time.Time
	span      trace.Span // nil without tracing
	auditID   string     // once its start is in the audit log
	forwarded bool
	answered  bool // run has returned a reply
}

// observe starts the record of a request, and returns the function that completes it.
func (g *Gateway) observe(x *exchange) (finish func(error)) {
	x.seen.received = time.Now()
	if g.Tracing != nil {
		x.ctx, x.seen.span = g.Tracing.Start(x.ctx, x.r.Header)
	}
	return func(err error) { g.finishRecord(x, err) }
}

// recordStart comes just before a request has any effect, so that nothing happens off the record.
func (g *Gateway) recordStart(x *exchange) error {
	if g.Audit != nil && g.Audit.Covers(x.Route) {
		// An ID says nothing once its object is gone. Only a container's name can be told from one by its looks.
		if target := x.Target(); target != nil && target.Names == nil && (target.Kind != engine.Container || engine.MayBeID(target.Typed)) {
			_, _ = x.Objects.Lookup(x.ctx, target) // failing that, the ID is recorded
		}
		event := x.describe(nil).Event("", audit.RequestReceived)
		written, err := x.writeStart(event)
		if err != nil {
			return unaudited(err)
		}
		if written {
			g.markStarted(x, event)
		}
	}
	x.seen.forwarded = true
	if g.Metrics != nil && audit.LongRunning(x.Route) {
		g.Metrics.AddStreams(x.ctx, 1)
	}
	return nil
}

// RecordBuild implements [api.Gateway].
func (x *exchange) RecordBuild(tags []string) (end func(error), err error) {
	log := x.gateway.Audit
	if log == nil || !x.Route.Has(engine.Tunnel) { // the request's own event has the tags
		return func(error) {}, nil
	}
	build := &audit.Call{Call: &x.Call.Call, HTTP: x.r, Caller: x.Identity, Received: time.Now(), Tags: tags}
	start := build.Event("", audit.RequestReceived)
	if err := log.Write(start); err != nil {
		return nil, unaudited(err)
	}
	return func(failure error) {
		build.Status = http.StatusOK
		if failure != nil { // whose text may quote a build argument
			build.Status = engine.AsError(failure).Status
		}
		_ = log.Write(build.Event(start.AuditID, audit.ResponseComplete)) // the log reports its own failures
	}, nil
}

func unaudited(cause error) error {
	return &engine.Error{Status: http.StatusServiceUnavailable, Cause: cause,
		Message: "refused: this call must be audited, and the gateway cannot write its audit log; " +
			"an administrator will find the cause in the gateway's own log"}
}

// markStarted notes that the audit log has the start of the call, and is owed its end.
func (g *Gateway) markStarted(x *exchange, start *audit.Event) {
	x.seen.auditID = start.AuditID
	g.unfinished.Add(1)
}

// writeStart reports false for a call that an earlier event stands for.
func (x *exchange) writeStart(event *audit.Event) (written bool, err error) {
	if x.Route.Has(engine.Repeats) {
		target := x.Target().Object.ID + "?" + x.Query.Encode() // its handler has looked the object up
		return x.gateway.Audit.WriteUnlessRepeated(event, target)
	}
	return true, x.gateway.Audit.Write(event)
}

func (g *Gateway) finishRecord(x *exchange, err error) {
	var failure *engine.Error
	if err != nil {
		failure = engine.AsError(err)
	}
	if failure != nil && failure.Status != x.status && x.ctx.Err() != nil {
		failure = nil // Leaving is how a client ends a stream.
	}
	outcome := telemetry.Outcome{Status: x.status, Refused: x.refusedBy(failure)}
	if x.Request != nil {
		outcome.Route = x.Route
	}
	if failure != nil && !failure.Relayed && x.status >= http.StatusInternalServerError && x.ctx.Err() == nil {
		cause := x.describe(failure).Redactor()(failure.Error())
		g.log.Error("request failed", "method", x.r.Method, "path", audit.Clip(x.r.URL.Path), "error", cause)
	}
	if g.Audit != nil && (outcome.Refused || x.seen.auditID != "" || failure != nil && x.Request != nil && g.Audit.Covers(x.Route)) {
		g.auditEnd(x, failure)
	}
	if g.Metrics != nil {
		g.measure(x, outcome)
	}
	if x.seen.span != nil {
		x.endSpan(outcome, failure)
	}
	if x.seen.auditID != "" {
		g.unfinished.Add(-1)
	}
}

// refusedBy tells a refusal from a request that was allowed and then failed, as one for a missing
// object does. A write that the daemon answered was allowed, whatever became of its reply.
func (x *exchange) refusedBy(failure *engine.Error) bool {
	switch {
	case failure == nil || failure.Status != x.status:
		return false
	case x.Request == nil:
		return true
	case x.seen.forwarded: // a build's checks still refuse there
		tookEffect := x.seen.answered && !x.Route.Reads()
		return !failure.Relayed && !tookEffect && (x.status == http.StatusTooManyRequests || x.status == http.StatusForbidden)
	}
	return x.status != http.StatusNotFound && x.status != http.StatusConflict && x.status != http.StatusBadGateway
}

func (x *exchange) describe(failure *engine.Error) *audit.Call {
	call := &audit.Call{
		Call: &x.Call.Call, HTTP: x.r, Caller: x.Identity, Received: x.seen.received, TraceID: telemetry.TraceID(x.ctx, x.r.Header),
		HidesEnv: x.hideEnv, Status: x.status, Err: failure, Refused: x.refusedBy(failure),
	}
	if x.plan != nil {
		call.GivenName = x.plan.Name
	}
	if x.login != nil {
		describeLogin(call, x.login)
	}
	if x.endpoint != nil {
		call.Right = x.endpoint.Right
		call.GivenName = x.r.URL.Query().Get("name")
	}
	return call
}

// auditEnd cannot take back a reply, so it leaves a failure to the audit log to report and count.
func (g *Gateway) auditEnd(x *exchange, failure *engine.Error) {
	event := func() *audit.Event { return x.describe(failure).Event(x.seen.auditID, audit.ResponseComplete) }
	switch {
	case x.seen.auditID != "":
		_ = g.Audit.Write(event())
	case x.Identity == nil:
		_ = g.Audit.WriteOrSkip("", event)
	default:
		_ = g.Audit.WriteOrSkip(x.Identity.User, event)
	}
}

func (g *Gateway) measure(x *exchange, outcome telemetry.Outcome) {
	ctx := context.Background() // the request's may be cancelled by now
	g.Metrics.Count(ctx, outcome)
	if x.seen.forwarded && audit.LongRunning(x.Route) {
		g.Metrics.AddStreams(ctx, -1)
	} else {
		g.Metrics.Time(ctx, outcome, time.Since(x.seen.received))
	}
}

// FlushRecords lets the streams that were just closed record their end, and exports the last spans.
func (o *Observers) FlushRecords() {
	for deadline := time.Now().Add(time.Second); o.unfinished.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	if o.Tracing != nil {
		o.Tracing.Stop()
	}
}

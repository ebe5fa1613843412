// Package telemetry sets up OpenTelemetry traces, Prometheus metrics and the health endpoints.
// Each is off until it is configured, and then its value is nil and the gateway skips it.
package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"dockgate/internal/span"
)

// flushTime is how long the last spans may hold up the end of the process.
const flushTime = 2 * time.Second

// Tracing starts the span of each request, and exports in the background. When its queue is
// full it drops spans, so a dead collector never slows a request.
type Tracing struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
}

// StartTracing follows the standard OTEL_* variables. It returns nil if they name no exporter that
// it can use. No value stops the gateway: a wrong one gives a warning.
func StartTracing(ctx context.Context, version string) *Tracing {
	dropUnsupported()
	if !tracingWanted() {
		return nil
	}
	exporter, err := newExporter(ctx)
	if err != nil {
		slog.Warn("tracing is off, as the OTEL_EXPORTER_OTLP_* variables cannot be used", "error", err)
		return nil
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "dockgate"), attribute.String("service.version", version)),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		slog.Warn("ignoring a part of OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	// The provider reports a wrong OTEL_TRACES_SAMPLER to the error handler.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("ignoring an unsupported value", "error", err) }))
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	now := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		now.Do(func() { slog.Warn("cannot export telemetry", "error", err) })
	}))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	return &Tracing{provider, provider.Tracer(span.Scope)}
}

func tracingWanted() bool {
	exporter := variable("OTEL_TRACES_EXPORTER")
	if exporter == "none" || variable("OTEL_SDK_DISABLED") == "true" {
		return false
	}
	return exporter == "otlp" || variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" || variable("OTEL_EXPORTER_OTLP_ENDPOINT") != ""
}

func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	if cmp.Or(variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), variable("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc" {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx)
}

// Start begins the span of a request, within the client's trace if it sent one.
func (t *Tracing) Start(ctx context.Context, header http.Header) (context.Context, trace.Span) {
	return t.tracer.Start(clientTrace(ctx, header), "HTTP", trace.WithSpanKind(trace.SpanKindServer))
}

// Stop sends the spans that are still queued.
func (t *Tracing) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		slog.Warn("the last spans were not exported", "error", err)
	}
}

func clientTrace(ctx context.Context, header http.Header) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
}

// TraceID is that of the request's span or, with tracing off, the client's. It may be empty.
func TraceID(ctx context.Context, header http.Header) string {
	current := trace.SpanContextFromContext(ctx)
	if !current.IsValid() {
		current = trace.SpanContextFromContext(clientTrace(ctx, header))
	}
	if !current.IsValid() {
		return ""
	}
	return current.TraceID().String()
}

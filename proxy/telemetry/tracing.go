// Package telemetry sets up OpenTelemetry traces, Prometheus metrics and the health endpoints.
// Each is off until it is configured, and then its value is nil and the gateway skips it.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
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

// StartTracing follows the standard OTEL_* variables. It returns nil if they name no exporter.
func StartTracing(ctx context.Context, version string) (*Tracing, error) {
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return nil, err
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "dockgate"), attribute.String("service.version", version)),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	now := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		now.Do(func() { slog.Warn("cannot export telemetry", "error", err) })
	}))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return &Tracing{provider, provider.Tracer(span.Scope)}, nil
}

func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	setting := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_" + name))) }
	endpoint := cmp.Or(setting("EXPORTER_OTLP_TRACES_ENDPOINT"), setting("EXPORTER_OTLP_ENDPOINT"))
	switch exporter := setting("TRACES_EXPORTER"); {
	case setting("SDK_DISABLED") == "true", exporter == "none", exporter == "" && endpoint == "":
		return nil, nil
	case exporter != "" && exporter != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER must be otlp or none, not %q", exporter)
	case endpoint != "" && !strings.Contains(endpoint, "://"):
		return nil, errors.New("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://localhost:4318")
	}
	switch protocol := cmp.Or(setting("EXPORTER_OTLP_TRACES_PROTOCOL"), setting("EXPORTER_OTLP_PROTOCOL")); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not %q", protocol)
	}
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

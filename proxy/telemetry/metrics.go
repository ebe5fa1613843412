package telemetry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	promexporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"dockgate/engine"
	"dockgate/internal/span"
	"dockgate/proxy/usage"
)

// Sources is what the metrics and health endpoints ask about, when they are asked.
type Sources struct {
	Ready         func(context.Context) error
	Expiries      func() map[string]time.Time // by kind of certificate
	AuditFailures func() int64
	// Usage may take disk space from a measurement that was made after since.
	Usage func(ctx context.Context, since time.Time) ([]*usage.Namespace, error)
}

// Metrics counts requests. No label holds text from a client, so their number is bounded.
type Metrics struct {
	sources   Sources
	registry  *prometheus.Registry
	decisions metric.Int64Counter
	duration  metric.Float64Histogram
	streams   metric.Int64UpDownCounter
	labels    sync.Map // Outcome to *labels
}

// Outcome is how a request ended.
type Outcome struct {
	Route   *engine.Route // nil if the request was not understood
	Status  int
	Refused bool
}

// refusals names the decision behind each status of a refusal.
var refusals = map[int]string{
	http.StatusUnauthorized:        "unauthenticated",
	http.StatusForbidden:           "forbid",
	http.StatusTooManyRequests:     "limited",
	http.StatusInternalServerError: "error",
	http.StatusServiceUnavailable:  "error",
}

// Decision is allow, or the kind of refusal.
func (o Outcome) Decision() string {
	if !o.Refused {
		return "allow"
	}
	if name, ok := refusals[o.Status]; ok {
		return name
	}
	return "invalid"
}

// NewMetrics also becomes the global meter provider, through which other packages count.
func NewMetrics(sources Sources) (*Metrics, error) {
	m := &Metrics{sources: sources, registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := promexporter.New(promexporter.WithRegisterer(m.registry), promexporter.WithoutScopeInfo(),
		promexporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	otel.SetMeterProvider(provider)
	meter := provider.Meter(span.Scope)

	var errs [6]error
	m.decisions, errs[0] = meter.Int64Counter("dockgate.decisions",
		metric.WithDescription("Requests that have ended, by verb, resource and decision."))
	m.duration, errs[1] = meter.Float64Histogram("http.server.request.duration", metric.WithUnit("s"),
		metric.WithDescription("The time that requests took, streams left out."),
		metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10))
	m.streams, errs[2] = meter.Int64UpDownCounter("dockgate.open_streams",
		metric.WithDescription("Streams, uploads and hijacked connections that are open."))
	_, errs[3] = meter.Int64ObservableCounter("dockgate.audit.failures", metric.WithDescription("Audit events that could not be written."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(sources.AuditFailures())
			return nil
		}))
	_, errs[4] = meter.Int64ObservableGauge("dockgate.certificate.expiry_timestamp", metric.WithUnit("s"),
		metric.WithDescription("When the first certificate of each kind ends."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for kind, end := range sources.Expiries() {
				o.Observe(end.Unix(), metric.WithAttributes(attribute.String("certificate", kind)))
			}
			return nil
		}))
	errs[5] = (&usageGauges{read: sources.Usage}).register(meter)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	m.AddStreams(context.Background(), 0) // so that the series exists before the first stream
	return m, nil
}

// AddStreams changes the number of open streams.
func (m *Metrics) AddStreams(ctx context.Context, change int64) { m.streams.Add(ctx, change) }

// Count records the decision on a request that has ended.
func (m *Metrics) Count(ctx context.Context, o Outcome) {
	m.decisions.Add(ctx, 1, m.labelsOf(o).decision...)
}

// Time records how long a request took.
func (m *Metrics) Time(ctx context.Context, o Outcome, took time.Duration) {
	m.duration.Record(ctx, took.Seconds(), m.labelsOf(o).duration...)
}

// labels are built once for each outcome, as sorting and hashing them costs more than counting.
type labels struct {
	decision []metric.AddOption
	duration []metric.RecordOption
}

func (m *Metrics) labelsOf(o Outcome) *labels {
	if known, ok := m.labels.Load(o); ok {
		return known.(*labels)
	}
	route := o.Route
	if route == nil {
		route = &engine.Route{Method: "_OTHER"}
	}
	resource := cmp.Or(path.Join(route.Resource, route.Subresource), route.Path)
	l := &labels{
		decision: []metric.AddOption{metric.WithAttributes(
			attribute.String("verb", route.Verb), attribute.String("resource", resource), attribute.String("decision", o.Decision()))},
		duration: []metric.RecordOption{metric.WithAttributes(
			attribute.String("http.request.method", route.Method), attribute.String("http.route", route.Path),
			attribute.Int("http.response.status_code", o.Status))},
	}
	m.labels.Store(o, l)
	return l
}

package telemetry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"dockgate/proxy/usage"
)

// Anyone who can reach the metrics may scrape them, so a scrape gets the last report and only prompts the next.
const (
	usageEvery = 30 * time.Second
	// diskLasts is how long a measurement of disk space will do. The gateway makes its own where a limit is near.
	diskLasts = 10 * time.Minute
)

// usageGauges shows what each namespace uses.
type usageGauges struct {
	read func(ctx context.Context, since time.Time) ([]*usage.Namespace, error)

	mu      sync.Mutex
	last    []*usage.Namespace
	reading bool
	readAt  time.Time
}

func (g *usageGauges) register(meter metric.Meter) error {
	used, err := meter.Float64ObservableGauge("dockgate.namespace.used",
		metric.WithDescription("What a namespace uses of each resource. Memory and disk are in bytes."))
	if err != nil {
		return err
	}
	limit, err := meter.Float64ObservableGauge("dockgate.namespace.limit",
		metric.WithDescription("A namespace's limit on each resource that has one."))
	if err != nil {
		return err
	}
	_, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, n := range g.report() {
			for gauge, amounts := range map[metric.Float64ObservableGauge]map[usage.Resource]float64{used: n.Used, limit: n.Limits} {
				for resource, amount := range amounts {
					o.ObserveFloat64(gauge, amount,
						metric.WithAttributes(attribute.String("namespace", n.Name), attribute.String("resource", string(resource))))
				}
			}
		}
		return nil
	}, used, limit)
	return err
}

func (g *usageGauges) report() []*usage.Namespace {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.read != nil && !g.reading && time.Since(g.readAt) >= usageEvery {
		g.reading = true
		go g.refresh()
	}
	return g.last
}

// refresh leaves no series after a failure, so that none passes for current.
func (g *usageGauges) refresh() {
	ctx, cancel := context.WithTimeout(context.Background(), diskLasts)
	defer cancel()
	report, err := g.read(ctx, time.Now().Add(-diskLasts))
	if err != nil {
		slog.Debug("cannot read the use of namespaces for the metrics", "error", err)
		report = nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last, g.reading, g.readAt = report, false, time.Now()
}

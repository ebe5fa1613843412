//go:build !windows

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"time"

	"dockgate/engine/daemon"
	"dockgate/proxy"
	"dockgate/proxy/admin"
	"dockgate/proxy/audit"
	"dockgate/proxy/telemetry"
	"dockgate/proxy/usage"
	"dockgate/tls"
)

func init() {
	endpoints = append(endpoints, func(s *settings, gateway *proxy.Gateway) []admin.Endpoint {
		if gateway == nil {
			return []admin.Endpoint{admin.AuditEvents(s.recentEvents())}
		}
		return []admin.Endpoint{admin.AuditEvents(gateway.Audit.Recent)}
	})
}

func (s *settings) recentEvents() *audit.Recent {
	return &audit.Recent{Dir: filepath.Join(s.Dir, "recent-events")}
}

// startObserving gives the gateway its audit log, traces and metrics.
func (s *settings) startObserving(ctx context.Context, gateway *proxy.Gateway, upstream http.RoundTripper, pki *tls.Server) (err error) {
	gateway.Audit, err = audit.Open(s.AuditLog, s.AuditReads)
	if err != nil {
		return fmt.Errorf("DOCKGATE_AUDIT_LOG: %w", err)
	}
	gateway.Audit.Recent = s.recentEvents()
	gateway.Tracing = telemetry.StartTracing(ctx, version)
	if s.MetricsListen == "" {
		return nil
	}
	gateway.Metrics, err = telemetry.NewMetrics(telemetry.Sources{
		Ready:         readiness(ctx, upstream),
		Expiries:      func() map[string]time.Time { return s.expiries(pki) },
		AuditFailures: gateway.Audit.Failures,
		Usage: func(ctx context.Context, since time.Time) ([]*usage.Namespace, error) {
			return gateway.Usage(ctx, "", since)
		},
	})
	return err
}

// readiness gives the cause only to the log, and once, as anyone may ask.
func readiness(serving context.Context, upstream http.RoundTripper) func(context.Context) error {
	var down atomic.Bool
	return func(ctx context.Context) error {
		if serving.Err() != nil {
			return errors.New("the gateway is shutting down")
		}
		_, err := (&daemon.Client{Transport: upstream}).APIVersion(daemon.AnyManager(ctx))
		if wasDown := down.Swap(err != nil); err == nil {
			return nil
		} else if !wasDown {
			slog.Warn("not ready", "error", err)
		}
		return errors.New("the Docker daemon does not answer")
	}
}

// expiries is the first end among the certificates of each kind.
func (s *settings) expiries(pki *tls.Server) map[string]time.Time {
	ends := map[string]time.Time{"server": pki.Certificate().NotAfter}
	note := func(kind string, end time.Time) {
		if first, ok := ends[kind]; !ok || end.Before(first) {
			ends[kind] = end
		}
	}
	for _, ca := range pki.ClientCAs() {
		note("client_ca", ca.NotAfter)
	}
	records, err := s.authority().Records()
	if err != nil {
		slog.Warn("cannot read the record of certificates", "error", err)
	}
	for _, r := range records {
		if r.Current() && time.Now().Before(r.Expires) {
			note("user", r.Expires)
		}
	}
	return ends
}

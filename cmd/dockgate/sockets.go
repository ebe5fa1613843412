package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"dockgate/engine"
	"dockgate/proxy"
	"dockgate/proxy/sockets"
	"dockgate/tls"
)

// workloads can judge requests but not yet serve. It is nil without DOCKGATE_WORKLOAD_DIR.
func (s *settings) workloads() *sockets.Workloads {
	if s.WorkloadDir == "" {
		return nil
	}
	// Tools such as Testcontainers mount whichever socket they use themselves.
	paths := []string{"/var/run/docker.sock", "/run/docker.sock", filepath.Clean(strings.TrimPrefix(s.Upstream, "unix://"))}
	if s.Socket != "" {
		paths = append(paths, filepath.Clean(s.Socket))
	}
	for _, pin := range s.pins {
		if pin.Network == "unix" {
			paths = append(paths, pin.Address)
		}
	}
	return &sockets.Workloads{Dir: filepath.Clean(s.WorkloadDir), Replaces: paths}
}

// serveSockets starts the listeners that need no certificate. It must come before the TLS listener.
func (s *settings) serveSockets(ctx context.Context, listeners *errgroup.Group, server *proxy.Server, gateway *proxy.Gateway, daemon http.RoundTripper, pki *tls.Server) error {
	users := &sockets.Users{PKI: pki, Pins: s.pins}
	if w := s.workloads(); w != nil {
		w.Records, w.Users, w.Lookups, w.Daemon = filepath.Join(s.Dir, "workloads"), users, gateway.Lookups, &engine.Client{Transport: daemon}
		w.Serve = func(l net.Listener, door sockets.Door) error { return server.Serve(l, door) }
		gateway.Workloads = w
		if err := w.Start(ctx); err != nil {
			return fmt.Errorf("DOCKGATE_WORKLOAD_DIR: %w", err)
		}
	}
	if s.Socket != "" {
		listener, err := sockets.ListenLocal(s.Socket)
		if err != nil {
			return fmt.Errorf("DOCKGATE_SOCKET: %w", err)
		}
		listeners.Go(func() error { return server.Serve(listener, &sockets.Local{Users: users}) })
	}
	for _, pin := range s.pins {
		door := users.Door(pin)
		if _, err := door.Identify(nil); errors.Is(err, sockets.ErrMasters) {
			return fmt.Errorf("DOCKGATE_PINNED: %w", err)
		} else if err != nil {
			slog.Warn("a pinned listener refuses its callers for now", "address", pin.Address, "error", err)
		}
		listener, err := pin.Listen()
		if err != nil {
			return fmt.Errorf("DOCKGATE_PINNED: %w", err)
		}
		listeners.Go(func() error { return server.Serve(listener, door) })
	}
	return nil
}

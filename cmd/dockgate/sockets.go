//go:build !windows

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

	"dockgate/engine/daemon"
	"dockgate/proxy"
	"dockgate/proxy/authn"
	"dockgate/proxy/workload"
	"dockgate/tls"
)

// workloads can judge requests but not yet serve. It is nil without DOCKGATE_WORKLOAD_DIR.
func (s *settings) workloads() *workload.Workloads {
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
	return &workload.Workloads{Dir: filepath.Clean(s.WorkloadDir), Replaces: paths}
}

// serveSockets starts the listeners that need no certificate. It must come before the TLS listener.
func (s *settings) serveSockets(
	ctx context.Context, listeners *errgroup.Group, server *proxy.Server, gateway *proxy.Gateway,
	upstream http.RoundTripper, pki *tls.Server,
) error {
	users := &authn.Users{PKI: pki, Pins: s.pins}
	if w := s.workloads(); w != nil {
		w.Records = filepath.Join(s.Dir, "workloads")
		w.Users = users
		w.Lookups = gateway.Lookups
		w.Daemon = &daemon.Client{Transport: upstream}
		w.Serve = func(l net.Listener, authenticator authn.Authenticator) error { return server.Serve(l, authenticator) }
		w.Journal = gateway.Journal()
		gateway.Workloads = w
		if err := w.Start(ctx); err != nil {
			return fmt.Errorf("DOCKGATE_WORKLOAD_DIR: %w", err)
		}
	}
	if s.Socket != "" {
		listener, err := authn.ListenLocal(s.Socket)
		if err != nil {
			return fmt.Errorf("DOCKGATE_SOCKET: %w", err)
		}
		listeners.Go(func() error { return server.Serve(listener, &authn.Local{Users: users}) })
	}
	for _, pin := range s.pins {
		authenticator := users.Authenticator(pin)
		if _, err := authenticator.Identify(nil); errors.Is(err, authn.ErrMasters) {
			return fmt.Errorf("DOCKGATE_PINNED: %w", err)
		} else if err != nil {
			slog.Warn("a pinned listener refuses its callers for now", "address", pin.Address, "error", err)
		}
		listener, err := pin.Listen()
		if err != nil {
			return fmt.Errorf("DOCKGATE_PINNED: %w", err)
		}
		listeners.Go(func() error { return server.Serve(listener, authenticator) })
	}
	return nil
}

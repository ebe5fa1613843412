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
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"dockgate/engine/daemon"
	"dockgate/proxy"
	"dockgate/proxy/authn"
	"dockgate/proxy/workload"
	"dockgate/tls"
)

// workloadsOff is the value of DOCKGATE_WORKLOAD_DIR under which containers get no sockets.
const workloadsOff = "off"

// workloadDir is empty where containers get no sockets. By default they do, if the daemon may be on this host.
func (s *settings) workloadDir() string {
	local := runtime.GOOS == "linux" && len(s.upstreams()) == 1 && strings.HasPrefix(s.Upstream, "unix://")
	switch {
	case s.WorkloadDir == workloadsOff:
	case s.WorkloadDir != "":
		return filepath.Clean(s.WorkloadDir)
	case local && !strings.Contains(s.Dir, ":"): // which a bind's source cannot hold
		return filepath.Join(s.Dir, "sockets")
	}
	return ""
}

// workloads can judge requests but not yet serve. It is nil where containers get no sockets.
func (s *settings) workloads() *workload.Workloads {
	dir := s.workloadDir()
	if dir == "" {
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
	return &workload.Workloads{Dir: dir, HostDir: dir, Replaces: paths}
}

// serveSockets starts the listeners that need no certificate. It must come before the TLS listener.
func (s *settings) serveSockets(
	ctx context.Context, listeners *errgroup.Group, server *proxy.Server, gateway *proxy.Gateway,
	upstream http.RoundTripper, pki *tls.Server,
) error {
	users := &authn.Users{PKI: pki, Pins: s.pins}
	if w := s.workloads(); w != nil {
		w.Records = s.socketRecords()
		w.Users = users
		w.Lookups = gateway.Lookups
		w.Daemon = &daemon.Client{Transport: upstream}
		w.Serve = func(l net.Listener, authenticator authn.Authenticator) error { return server.Serve(l, authenticator) }
		w.Journal = gateway.Journal()
		w.Sandboxes = gateway.Sandboxes
		if err := s.startWorkloads(ctx, gateway, w); err != nil {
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

// startWorkloads fails only for a folder that the administrator chose. The gateway does without the default one.
func (s *settings) startWorkloads(ctx context.Context, gateway *proxy.Gateway, w *workload.Workloads) error {
	gateway.Workloads = w // before the first request on one of its sockets
	if s.WorkloadDir != "" {
		return w.Start(ctx)
	}
	err := w.FindHostDir(ctx)
	if err == nil {
		err = w.Start(ctx)
	}
	if err != nil {
		gateway.Workloads = nil
		slog.Warn("containers get no Docker sockets; DOCKGATE_WORKLOAD_DIR chooses another folder for them", "error", err)
	}
	return nil
}

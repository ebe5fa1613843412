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

// pins reads DOCKGATE_PINNED.
func (s *settings) pins() (pins []sockets.Pin, err error) {
	for _, text := range s.Pinned {
		pin, err := sockets.ParsePin(text, s.LookupUser)
		if err != nil {
			return nil, fmt.Errorf("DOCKGATE_PINNED: %w", err)
		}
		pins = append(pins, pin)
	}
	return pins, nil
}

func (s *settings) checkSockets() error {
	_, err := s.pins()
	if s.Socket != "" && !filepath.IsAbs(s.Socket) {
		err = errors.Join(err, fmt.Errorf("DOCKGATE_SOCKET must be an absolute path, such as /run/dockgate/docker.sock, not %q", s.Socket))
	}
	if s.WorkloadDir != "" && (!filepath.IsAbs(s.WorkloadDir) || strings.Contains(s.WorkloadDir, ":")) {
		err = errors.Join(err, fmt.Errorf("DOCKGATE_WORKLOAD_DIR must be an absolute path with no colon, not %q", s.WorkloadDir))
	}
	if s.WorkloadDir != "" && (len(s.upstreams()) > 1 || !strings.HasPrefix(s.Upstream, "unix://")) {
		err = errors.Join(err, errors.New("DOCKGATE_WORKLOAD_DIR needs the daemon on this host: DOCKGATE_UPSTREAM must be one unix:// socket"))
	}
	return err
}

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
	pins, _ := s.pins() // checked with the settings
	for _, pin := range pins {
		if pin.Network == "unix" {
			paths = append(paths, pin.Address)
		}
	}
	return &sockets.Workloads{Dir: filepath.Clean(s.WorkloadDir), Replaces: paths}
}

// serveSockets starts the listeners that need no certificate. It must come before the TLS listener.
func (s *settings) serveSockets(ctx context.Context, listeners *errgroup.Group, server *proxy.Server, gateway *proxy.Gateway, daemon http.RoundTripper, pki *tls.Server) error {
	pins, err := s.pins()
	if err != nil {
		return err
	}
	users := &sockets.Users{PKI: pki, Pins: pins}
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
	for _, pin := range pins {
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

//go:build !windows

package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"dockgate/authz/policy"
	"dockgate/engine/daemon"
	"dockgate/internal/drafts"
	"dockgate/internal/reload"
	"dockgate/internal/socket"
	"dockgate/proxy"
	"dockgate/proxy/telemetry"
)

func init() {
	rootCmd.AddCommand(&cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: "Run the gateway. The first start creates the CA, server certificate, policy folder and admin bundle.\n" +
			"SIGHUP reloads every file. SIGTERM lets open requests finish first, and a second one ends them.",
		Args: cobra.NoArgs,
		RunE: withSettings(func(cmd *cobra.Command, s *settings, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			context.AfterFunc(ctx, stop)
			return s.serve(ctx)
		}),
	})
}

// openGateway loads the policy into a gateway to daemon.
func (s *settings) openGateway(upstream http.RoundTripper) (gateway *proxy.Gateway, err error) {
	gateway = proxy.New(upstream, s.LookupUser, s.Dir, telemetry.Throttled(slog.Default()))
	gateway.Limits = proxy.LimitsFor(s.memory)
	gateway.Policy, err = policy.Open(policy.Options{
		Dir:        s.policyDir(),
		LookupUser: s.LookupUser,
		Plugins:    s.Plugins,
		Daemon:     gateway.Lookups,
	})
	return gateway, err
}

// commandWriteTime is how long a command that is writing to the state folder at the gateway's start may take.
const commandWriteTime = 15 * time.Second

func (s *settings) serve(ctx context.Context) error {
	// Neither an early reload nor the loss of the audit log's reader may end the gateway.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	go tendMemory(context.WithoutCancel(ctx), s.memory)

	upstream, err := s.openDaemon()
	if err != nil {
		return err
	}
	s.inheritListeners()
	listener, err := socket.ListenTCP(s.Listen) // before setUp puts the address into a bundle
	if err != nil {
		return fmt.Errorf("%w; DOCKGATE_LISTEN chooses another address", err)
	}
	if err := s.setUp(); err != nil {
		return err
	}
	pki, err := s.openTLS()
	if err != nil {
		return err
	}
	go pki.KeepRenewed(ctx)
	started := time.Now()
	time.AfterFunc(commandWriteTime, func() { drafts.ClearBelow(s.Dir, started) })
	gateway, err := s.openGateway(upstream)
	if err != nil {
		return err
	}
	if err := s.startObserving(ctx, gateway, upstream, pki); err != nil {
		return err
	}
	defer gateway.FlushRecords()
	// Reloading outlasts ctx, so that a revocation still counts while requests drain.
	auditLog := reload.New("audit log", nil, func(reload.WholeFunc) error { return gateway.Audit.Reload() })
	for _, reloader := range []*reload.Reloader{gateway.Policy.Reloader, pki.Reloader, auditLog} {
		if err := reloader.Watch(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}

	if err := gateway.Recover(ctx, listener.Addr()); err != nil {
		return err
	}
	gateway.OwnPorts = s.ownPorts(listener.Addr())
	s.addEndpoints(gateway.Admin, gateway)
	s.startLogins(ctx, gateway, pki)
	server := proxy.NewServer(gateway)
	if err := server.LoadSandboxes(); err != nil {
		return err
	}
	listeners, running := errgroup.WithContext(ctx)
	if err := s.serveSockets(running, listeners, server, gateway, upstream, pki); err != nil {
		return err
	}
	if gateway.Metrics != nil {
		metrics, err := socket.ListenTCP(s.MetricsListen)
		if err != nil {
			return fmt.Errorf("%w; DOCKGATE_METRICS_LISTEN chooses another address", err)
		}
		listeners.Go(func() error { return server.ServeAnonymous(metrics, gateway.Metrics.Handler()) })
	}
	s.rememberStart()
	listeners.Go(func() error { return server.ServeTLS(listener, pki) })
	slog.Info("serving", "address", listener.Addr().String(), "upstream", s.Upstream)
	go s.warnIfDown(ctx, upstream)
	go gateway.Sandboxes.Tend(running)
	server.Run(running)
	return listeners.Wait()
}

// ownPorts lists the gateway's TCP ports, if the daemon is on the same machine.
func (s *settings) ownPorts(listening net.Addr) (ports []uint16) {
	if !strings.HasPrefix(s.Upstream, "unix://") {
		return nil
	}
	addresses := []string{listening.String(), s.MetricsListen}
	for _, pin := range s.pins {
		addresses = append(addresses, pin.Address)
	}
	for _, address := range addresses {
		_, text, _ := net.SplitHostPort(address) // empty for the path of a socket
		if port, err := strconv.ParseUint(text, 10, 16); err == nil && port != 0 {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}

func (s *settings) warnIfDown(ctx context.Context, upstream http.RoundTripper) {
	if _, err := (&daemon.Client{Transport: upstream}).APIVersion(ctx); err != nil {
		slog.Warn("requests fail until the Docker daemon answers", "upstream", s.Upstream, "error", err)
	}
}

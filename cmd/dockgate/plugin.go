//go:build !windows

package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"dockgate/authz/plugin"
	"dockgate/internal/socket"
	"dockgate/proxy/asplugin"
	"dockgate/proxy/telemetry"
)

const pluginSocket = "/run/docker/plugins/dockgate.sock"

func init() {
	rootCmd.AddCommand(&cobra.Command{
		Use:   "plugin [SOCKET]",
		Short: "Run as an authorization plugin of the daemon, in place of the gateway",
		Long: "Apply the policy inside a dockerd that was started with --authorization-plugin=dockgate.\n" +
			"SOCKET is " + pluginSocket + " unless given. DOCKGATE_UPSTREAM must be that same daemon.\n" +
			"Callers without a certificate are the user system:anonymous, who may do nothing until granted.",
		Args: cobra.MaximumNArgs(1),
		RunE: withSettings(func(cmd *cobra.Command, s *settings, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			return s.servePlugin(ctx, append(args, pluginSocket)[0])
		}),
	})
}

func (s *settings) servePlugin(ctx context.Context, path string) error {
	if len(s.upstreams()) > 1 {
		return usagef("DOCKGATE_UPSTREAM must name only the daemon that this plugin serves")
	}
	upstream, err := s.openDaemon()
	if err != nil {
		return err
	}
	if err := s.setUp(); err != nil {
		return err
	}
	judge := &asplugin.Plugin{Lookups: &asplugin.Lookups{Daemon: upstream}, Log: telemetry.Throttled(slog.Default())}
	judge.PKI, err = s.openTLS()
	if err != nil {
		return err
	}
	go judge.PKI.KeepRenewed(ctx)
	judge.Gateway, err = s.openGateway(judge.Lookups)
	if err != nil {
		return err
	}
	if len(judge.Gateway.Policy.Current().Plugins) > 0 {
		slog.Warn("only `dockgate serve` asks other plugins; give them to dockerd with --authorization-plugin")
	}
	if err := errors.Join(judge.Gateway.Policy.Watch(ctx), judge.PKI.Watch(ctx)); err != nil {
		return err
	}
	listener, err := listenForDaemon(path)
	if err != nil {
		return err
	}
	s.rememberStart()
	server := &http.Server{Handler: plugin.Handler(judge.Judge), ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // the daemon retries, then refuses
	slog.Info("serving as a plugin", "socket", path, "upstream", s.Upstream)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// listenForDaemon makes a socket that only its owner and root can open, as whoever can would
// be able to ask the policy about any user. It replaces the socket of a plugin that crashed.
func listenForDaemon(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return socket.Listen(path, 0o600)
}

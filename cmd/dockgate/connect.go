package main

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"dockgate/client/connect"
	"dockgate/client/login"
)

func init() {
	var options connect.Options
	var foreground bool
	var address string
	cmd := &cobra.Command{
		Use:   "connect",
		Short: "Use your own files and your localhost with the gateway's Docker",
		Long: "Start a local proxy to the gateway that the docker CLI would use, and select it as the Docker context \"" +
			connect.ContextName + "\".\nBinds then hold this machine's files, and published ports listen on its localhost.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if address != "" {
				options.Address, err = netip.ParseAddr(address)
				if err != nil {
					return usagef("--address: %q is not an IP address", address)
				}
			}
			home, err := connect.FindHome()
			if err != nil {
				return err
			}
			if foreground {
				ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
				defer stop()
				log := slog.New(slog.NewTextHandler(os.Stderr, nil))
				if logins, err := login.FindHome(); err == nil {
					go logins.KeepRenewed(ctx, log)
				}
				return home.Run(ctx, options, log, func(status connect.Status) {
					_ = os.Chdir(os.TempDir()) // or the folder could not be unmounted, nor on Windows removed
					printConnected(status)
				})
			}
			status, err := home.Start(cmd.Context(), options, append(os.Args[1:], "--foreground"))
			if err == nil {
				printConnected(status)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&foreground, "foreground", false, "stay in this terminal until Ctrl-C")
	cmd.Flags().StringVar(&options.Socket, "socket", "", "the local socket, or on Windows the named pipe (default: in ~/.docker/dockgate)")
	cmd.Flags().StringVar(&address, "address", "", "the local IP address on which published ports listen (default: 127.0.0.1 and ::1)")
	rootCmd.AddCommand(cmd)
}

func printConnected(status connect.Status) {
	fmt.Printf("Connected to %s as %s. The Docker context is now %q.\n", status.Gateway, tableCell(status.User), connect.ContextName)
	if status.Namespace == "" {
		warnf("you work host-wide, where binds and ports are the server's; only a namespace gets your own files and localhost")
	}
	host, context := os.Getenv("DOCKER_HOST"), os.Getenv("DOCKER_CONTEXT")
	if host != "" && host != status.Host || context != "" && context != connect.ContextName {
		fmt.Println("This shell's variables override the context. To use it here, run:\n  " + unsetCommand())
	}
}

func unsetCommand() string {
	variables := []string{"DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_TLS", "DOCKER_CERT_PATH", "DOCKER_CONTEXT"}
	variables = slices.DeleteFunc(variables, func(name string) bool { return os.Getenv(name) == "" })
	if runtime.GOOS == "windows" {
		return "Remove-Item Env:" + strings.Join(variables, ", Env:")
	}
	return "unset " + strings.Join(variables, " ")
}

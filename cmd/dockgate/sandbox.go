package main

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dockgate/client/login"
	"dockgate/client/sandbox"
	"dockgate/proxy/connectwire"
)

func init() {
	var role string
	ttl := lifetime(connectwire.DefaultTTL)
	cmd := &cobra.Command{
		Use:   "sandbox [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a CI job or an agent against a throwaway Docker",
		Long: "Run a command with DOCKER_HOST set to a new, empty part of your namespace, in which it can use your images.\n" +
			"Binds hold this machine's files, and published ports listen on its localhost. All of it goes when the command ends.\n" +
			"The exit code is the command's, 124 if it passed its time, or 125 if the sandbox failed.",
		Example: "  dockgate sandbox -- make test\n  dockgate sandbox --role ci-runner --ttl 30m -- docker compose up --exit-code-from test",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("name the command to run, as in: dockgate sandbox -- make test")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if longest := lifetime(connectwire.MaxTTL); ttl > longest {
				return usagef("--ttl: a sandbox lasts at most %v", &longest)
			}
			log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			if logins, err := login.FindHome(); err == nil && os.Getenv(sandbox.Variable) == "" { // an outer sandbox does it
				go logins.KeepRenewed(cmd.Context(), log)
			}
			code, err := sandbox.Run(cmd.Context(), sandbox.Options{Command: args, Role: role, TTL: time.Duration(ttl), Log: log})
			if err != nil {
				fmt.Fprintf(os.Stderr, "dockgate: %s\n", printable(strings.TrimSpace(err.Error())))
			}
			return exitStatus(code)
		},
	}
	cmd.Flags().SetInterspersed(false) // what follows the command is the command's
	cmd.Flags().StringVar(&role, "role", "", "allow only what this role allows too (default: all your rights)")
	cmd.Flags().Var(&ttl, "ttl", "stop the command after this long")
	rootCmd.AddCommand(cmd)
}

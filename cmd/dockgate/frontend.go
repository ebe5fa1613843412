//go:build !windows

package main

import (
	"github.com/spf13/cobra"

	"dockgate/proxy/build/buildkit"
)

func init() {
	rootCmd.AddCommand(&cobra.Command{
		Use:    buildkit.FrontendCommand,
		Short:  "Turn a Dockerfile into build steps; the gateway runs this for each build",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return buildkit.Frontend() },
	})
}

//go:build !windows

package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"dockgate/authz/derive"
)

func init() {
	var user string
	cmd := &cobra.Command{
		Use:   "import [ENV-FILE]",
		Short: "Turn the switches of a docker-socket-proxy into a role",
		Long: "Turn the switches of Tecnativa's or LinuxServer's docker-socket-proxy into a role, and say what differs.\n" +
			"They come from a file, from standard input (-), or else from the environment.",
		Example: `  dockgate policy import --user traefik proxy.env > traefik.yaml
  CONTAINERS=1 ALLOW_RESTARTS=1 dockgate policy import --user autoheal`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return importSwitches(user, args) },
	}
	cmd.Flags().StringVar(&user, "user", "socket-proxy", "whom to bind the role to")
	policyCmd.AddCommand(cmd)
}

func readSwitches(files []string) (derive.Switches, error) {
	if len(files) == 0 {
		return derive.FromEnvironment(os.Environ())
	}
	name, data, err := readInput(files[0])
	if err != nil {
		return nil, err
	}
	switches, warnings, err := derive.FromFile(name, string(data))
	for _, warning := range warnings {
		warnf("%s", warning)
	}
	return switches, err
}

func importSwitches(user string, files []string) error {
	switches, err := readSwitches(files)
	if err != nil {
		return err
	}
	manifest, notes, err := switches.Manifest(user)
	if err != nil {
		return err
	}
	// The manifest starts with the same notes, which a terminal need not show twice.
	if out, err := os.Stdout.Stat(); err != nil || out.Mode()&os.ModeCharDevice == 0 {
		fmt.Fprintln(os.Stderr, printable(strings.Join(notes, "\n")))
	}
	_, err = os.Stdout.Write(manifest)
	return err
}

//go:build !windows

package main

import "github.com/spf13/cobra"

// The commands that have subcommands.
var (
	userCmd   = group("user", "Issue, list, renew and revoke client certificates")
	policyCmd = group("policy", "Check, test and change the policy files")
)

// group adds a command that only holds others.
func group(name, summary string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: summary,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	rootCmd.AddCommand(cmd)
	return cmd
}

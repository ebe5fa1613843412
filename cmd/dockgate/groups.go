package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

var userCmd = group("user", "Add, list, move and remove users, and their certificates")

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

func oneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("'%s' takes one user name", cmd.CommandPath())
	}
	return nil
}

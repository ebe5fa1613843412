package main

import (
	"net/url"

	"github.com/spf13/cobra"

	"dockgate/proxy/admin/wire"
)

func init() {
	var move wire.Move
	cmd := &cobra.Command{
		Use:   "move NAME NAMESPACE",
		Short: "Move a user to another team's namespace",
		Long: "Move a user to another team's namespace. What they made stays in the old one.\n" +
			"A login follows by itself. A bundle is replaced, and the old one revoked.",
		Example: "  dockgate user move alice team-b\n  dockgate user move bob team-b --from team-a --role view",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			move.To = args[1]
			return change(cmd, wire.MovePath, url.Values{"name": {args[0]}}, move)
		},
	}
	cmd.Flags().StringVar(&move.From, "from", "", "the namespace to leave (default: their only other one)")
	cmd.Flags().StringVar(&move.Role, "role", "", "the role in the new namespace (default: the one they have, if it is view or edit)")
	addTargetFlag(cmd)
	userCmd.AddCommand(cmd)
}

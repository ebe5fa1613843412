//go:build !windows

package main

import (
	"cmp"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/proxy/review"
)

func init() {
	var who asker
	var out output
	cmd := &cobra.Command{
		Use:   "whoami",
		Short: "Show the user, groups and namespace that the gateway sees",
		Args:  cobra.NoArgs,
		RunE: withSettings(func(cmd *cobra.Command, s *settings, _ []string) error {
			self, err := askReview(cmd.Context(), s, &who, review.Query{}, review.WhoAmIPath, review.WhoAmI)
			if err != nil {
				return err
			}
			return out.print(self, func(table *tabwriter.Writer) {
				for _, row := range [][]string{
					{"ATTRIBUTE", "VALUE"},
					{"Username", self.User},
					{"Groups", strings.Join(self.Groups, ",")},
					{"Namespace", cmp.Or(self.Namespace, self.Problem, "none (host-wide)")},
					{"Sandbox", self.Sandbox},
					{"Limited to", strings.Join(self.Roles, ",")},
					{"Serial", self.Serial},
					{"Expires", self.Expires},
				} {
					if row[1] != "" {
						printRow(table, row...)
					}
				}
			})
		}),
	}
	who.addFlags(cmd)
	out.addFlag(cmd)
	rootCmd.AddCommand(cmd)
}

//go:build !windows

package main

import (
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/proxy/review"
)

func init() {
	var o question
	cmd := &cobra.Command{
		Use:   "who-can VERB RESOURCE[/NAME] | VERB /URL",
		Short: "List the users and groups that the policy files allow something",
		Example: `  dockgate who-can use privileges/privileged
  dockgate who-can create containers/web --subresource exec -n team-a`,
		RunE: withSettings(o.whoCan),
	}
	o.addFlags(cmd, "host-wide")
	rootCmd.AddCommand(cmd)
}

func (q *question) whoCan(cmd *cobra.Command, s *settings, args []string) error {
	query, err := q.parse(args)
	if err != nil {
		return err
	}
	snapshot, err := s.loadPolicy(query)
	if err != nil {
		return err
	}
	records, err := s.records()
	if err != nil {
		return err
	}
	members := map[string][]string{}
	for _, record := range records {
		if record.Current() {
			for _, group := range record.AsUser().Groups {
				members[group] = append(members[group], record.User)
			}
		}
	}
	answer := review.WhoCan(cmd.Context(), snapshot, query)
	for i, holder := range answer.Holders {
		if holder.User == "" {
			answer.Holders[i].Members = slices.Compact(members[holder.Group])
		}
	}
	warnIncomplete(answer.Incomplete)
	return q.print(answer, func(table *tabwriter.Writer) {
		printRow(table, "USER", "GROUP", "MEMBERS", "REASON")
		for _, holder := range answer.Holders {
			printRow(table, holder.User, holder.Group, strings.Join(holder.Members, ","), holder.Reason)
		}
	})
}

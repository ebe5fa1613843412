//go:build !windows

package main

import (
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/proxy/authn"
	"dockgate/proxy/review"
)

func init() {
	var o question
	var root bool
	cmd := &cobra.Command{
		Use:   "who-can VERB RESOURCE[/NAME] | VERB /URL | --root",
		Short: "List the users and groups that the policy files allow something",
		Example: `  dockgate who-can use privileges/privileged
  dockgate who-can create containers/web --subresource exec -n team-a
  dockgate who-can --root`,
		RunE: withSettings(func(cmd *cobra.Command, s *settings, args []string) error {
			if root {
				return o.whoCanBeRoot(s, args)
			}
			return o.whoCan(cmd, s, args)
		}),
	}
	o.addFlags(cmd, "host-wide")
	cmd.Flags().BoolVar(&root, "root", false, "list everyone who can become root on the host, and by which grant")
	cmd.MarkFlagsMutuallyExclusive("root", "namespace")
	cmd.MarkFlagsMutuallyExclusive("root", "subresource")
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
	members, err := s.groupMembers()
	if err != nil {
		return err
	}
	answer := review.WhoCan(cmd.Context(), snapshot, query)
	for i, holder := range answer.Holders {
		if holder.User == "" {
			answer.Holders[i].Members = members[holder.Group]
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

// groupMembers lists the known users of each group: the holders of current certificates from the
// built-in CA, and for a Unix group the accounts in /etc/passwd.
func (s *settings) groupMembers() (map[string][]string, error) {
	records, err := s.records()
	if err != nil {
		return nil, err
	}
	members := map[string][]string{}
	for _, record := range records {
		if record.Current() {
			for _, group := range record.AsUser().Groups {
				members[group] = append(members[group], record.User)
			}
		}
	}
	passwd, _ := os.ReadFile("/etc/passwd") // without one, no account is known
	for line := range strings.Lines(string(passwd)) {
		name, _, _ := strings.Cut(line, ":")
		account, err := authn.Account(name)
		if err != nil {
			continue
		}
		for _, group := range account.Groups {
			if isAccount(group) || group == authz.Authenticated && s.Socket != "" {
				members[group] = append(members[group], account.User)
			}
		}
	}
	for group, users := range members {
		members[group] = slices.Compact(slices.Sorted(slices.Values(users)))
	}
	return members, nil
}

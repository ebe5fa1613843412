package main

import (
	"net/http"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/proxy/admin/wire"
)

type userList struct {
	place
	output
	all bool
}

func init() {
	var o userList
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List users with their roles, certificates and invitations",
		Long:    "List users with their roles, certificates and invitations. A team lead sees the members of their namespace.",
		Args:    cobra.NoArgs,
		RunE:    o.run,
	}
	cmd.Flags().BoolVarP(&o.all, "all", "a", false, "include revoked and renewed certificates that have since expired")
	o.addFlags(cmd, "a team lead's own, else everywhere")
	o.addFlag(cmd)
	addTargetFlag(cmd)
	userCmd.AddCommand(cmd)
}

func (o *userList) run(cmd *cobra.Command, _ []string) error {
	t, err := openTarget(cmd)
	if err != nil {
		return err
	}
	query := o.query("")
	query.Set("all", strconv.FormatBool(o.all))
	var members wire.Members
	if err := t.Call(cmd.Context(), http.MethodGet, wire.MembersPath, query, nil, &members); err != nil {
		return err
	}
	for _, warning := range members.Warnings {
		warnf("%s", warning)
	}
	return o.print(members.Rows, func(table *tabwriter.Writer) {
		printRow(table, "USER", "NAMESPACE", "GROUPS", "ROLES", "EXPIRES", "STATUS", "SERIAL")
		for _, m := range members.Rows {
			printRow(table, m.User, m.Namespace, strings.Join(m.Groups, ","), strings.Join(m.Roles, ","), formatTime(m.Expires), m.Status, m.Serial)
		}
	})
}

package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"dockgate/proxy/login/wire"
)

type inviteCommand struct {
	wire.Order
	where                place
	ttl                  lifetime
	list, withdraw, oidc bool
	out                  output
}

func init() {
	var o inviteCommand
	cmd := &cobra.Command{
		Use:   "invite NAME",
		Short: "Print the line with which one person logs in",
		Long: "Print the line with which one person logs in. It works once, and their key never leaves their machine.\n" +
			"Someone whom a team lead invites is named NAMESPACE/NAME. A user who exists only gets the role, and no line is printed.",
		Example: `  dockgate invite alice                          # role edit in the namespace alice
  dockgate invite bob --namespace team-a --role admin
  dockgate invite bob --again                    # for Bob's new laptop
  dockgate invite ops --role cluster-admin --host-wide
  dockgate invite --list`,
		Args: func(cmd *cobra.Command, args []string) error {
			if o.list || o.oidc {
				return cobra.ExactArgs(0)(cmd, args)
			}
			if len(args) != 1 || args[0] == "" {
				return fmt.Errorf("'%s' takes one user name", cmd.CommandPath())
			}
			return nil
		},
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Role, "role", "", "the role to bind, or none (default: edit, or none if the policy has a namespace for the user)")
	o.where.addFlags(cmd, "a team lead's own; for an administrator, a new one named after the user")
	flags.StringArrayVar(&o.Groups, "group", nil, "a group of the user (repeatable)")
	flags.Var(&o.ttl, "ttl", "how long the line can be used, such as 1h; at most 30d (default: 3d)")
	flags.BoolVar(&o.Again, "again", false, "give this name's holder another login; it has their groups, unless --group gives others or ''")
	flags.BoolVar(&o.list, "list", false, "list the invitations that can still be used")
	flags.BoolVar(&o.withdraw, "withdraw", false, "withdraw the invitation for NAME")
	flags.BoolVar(&o.oidc, "oidc", false, "print the line for everybody who logs in by OIDC; it holds no secret")
	for _, ordering := range []string{"role", "group", "ttl", "again"} {
		cmd.MarkFlagsMutuallyExclusive("list", "withdraw", "oidc", ordering)
	}
	o.out.addFlag(cmd)
	addTargetFlag(cmd)
	rootCmd.AddCommand(cmd)
}

func (o *inviteCommand) run(cmd *cobra.Command, args []string) error {
	t, err := openTarget(cmd)
	if err != nil {
		return err
	}
	var outcome wire.Outcome
	switch ctx := cmd.Context(); {
	case o.list:
		return o.printPending(cmd, t)
	case o.oidc:
		err = t.Call(ctx, http.MethodGet, wire.CommandPath, nil, nil, &outcome)
	case o.withdraw:
		err = t.Call(ctx, http.MethodDelete, wire.InvitationsPath, o.where.query(args[0]), nil, &outcome)
	default:
		o.TTL = time.Duration(o.ttl)
		err = t.Call(ctx, http.MethodPost, wire.InvitationsPath, o.where.query(args[0]), o.Order, &outcome)
	}
	if err != nil {
		return err
	}
	return o.out.print(outcome, func(table *tabwriter.Writer) {
		for _, note := range outcome.Notes { // standard output has only the line, for scripts
			fmt.Fprintln(os.Stderr, printable(note))
		}
		if outcome.Command != "" {
			printRow(table, outcome.Command)
		}
	})
}

func (o *inviteCommand) printPending(cmd *cobra.Command, t *target) error {
	var pending []wire.Pending
	if err := t.Call(cmd.Context(), http.MethodGet, wire.InvitationsPath, o.where.query(""), nil, &pending); err != nil {
		return err
	}
	return o.out.print(pending, func(table *tabwriter.Writer) {
		printRow(table, "USER", "NAMESPACE", "ROLE", "GROUPS", "INVITED BY", "EXPIRES")
		for _, p := range pending {
			printRow(table, p.User, p.Namespace, p.Role, strings.Join(p.Groups, ","), p.InvitedBy, formatTime(p.Expires))
		}
	})
}

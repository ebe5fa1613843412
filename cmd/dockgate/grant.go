package main

import (
	"errors"

	"github.com/spf13/cobra"

	"dockgate/proxy/admin/wire"
)

type grantCommand struct {
	wire.Grant
	place
	group string
}

func init() {
	var o grantCommand
	cmd := &cobra.Command{
		Use:   "grant [--remove] {USER | --group GROUP} {VERB RESOURCE [NAME] | --role ROLE}",
		Short: "Give a user or a group a role or one right, or take it away",
		Long: "Give a user or a group a role or one right, or take it away. Nobody can give what they lack.\n" +
			"A role replaces the one that a command gave in the same place. Without a NAME, a right covers every object.\n" +
			"Rights with the verb use, and rights on URLs, are always host-wide.",
		Example: `  dockgate grant alice --role admin -n team-a
  dockgate grant --group oidc:backend --role edit -n team-a
  dockgate grant ci update containers/restart web
  dockgate grant alice use hostpaths /srv/alice
  dockgate grant --group system:authenticated use hostports 8000-8099
  dockgate grant --remove alice use hostpaths /srv/alice`,
		Args: o.checkOperands,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.group, "group", "", "grant to every member of this group; system:authenticated is everyone")
	flags.StringVar(&o.Role, "role", "", "a role such as view, edit or admin, in place of one right")
	flags.BoolVar(&o.Remove, "remove", false, "take away what the same command without this flag gives")
	flags.BoolVar(&o.Default, "default", false, "with --role: their requests act in that namespace, unless a certificate names another")
	o.addFlags(cmd, "where the user's requests act")
	addTargetFlag(cmd)
	rootCmd.AddCommand(cmd)
}

func (o *grantCommand) checkOperands(cmd *cobra.Command, args []string) error {
	names := 1
	if cmd.Flags().Changed("group") {
		names = 0
	}
	least, most := names+2, names+3
	if cmd.Flags().Changed("role") {
		least, most = names, names
	}
	if len(args) < least || len(args) > most {
		return errors.New("give a user or --group GROUP, and then either --role ROLE or a right: VERB RESOURCE [NAME]")
	}
	return nil
}

func (o *grantCommand) run(cmd *cobra.Command, args []string) error {
	name := o.group
	o.Group = name != ""
	o.Right = args
	if !o.Group {
		name = args[0]
		o.Right = args[1:]
	}
	return change(cmd, wire.GrantsPath, o.query(name), o.Grant)
}

package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"dockgate/proxy/admin/wire"
)

type userRemove struct {
	place
	confirmed bool
}

func init() {
	var o userRemove
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm"},
		Short:   "Remove a user from the host, or from one namespace",
		Long: "Remove a user: their certificates, logins, invitations and containers' sockets, and their name in the policy.\n" +
			"It shows what goes and what stays, and asks first. It deletes no container, image or volume.\n" +
			"With --namespace, and always for a team lead, the user leaves only that namespace.",
		Example: "  dockgate user remove alice\n  dockgate user remove bob --namespace team-a --yes",
		Args:    oneName,
		RunE:    o.run,
	}
	cmd.Flags().StringVarP(&o.namespace, "namespace", "n", "", "only from this namespace (default: a team lead's own, else the whole host)")
	cmd.Flags().BoolVarP(&o.confirmed, "yes", "y", false, "do not ask first")
	addTargetFlag(cmd)
	userCmd.AddCommand(cmd)
}

func (o *userRemove) run(cmd *cobra.Command, args []string) error {
	t, err := openTarget(cmd)
	if err != nil {
		return err
	}
	// Also with --yes this comes first, so that a mistake finds nothing locked or on the record.
	var removal wire.Removal
	if err := t.Call(cmd.Context(), http.MethodGet, wire.RemovalPath, o.query(args[0]), nil, &removal); err != nil {
		return err
	}
	who := printable(removal.User) + " from the whole host"
	if removal.Namespace != "" {
		who = printable(removal.User + " from the namespace " + removal.Namespace)
	}
	if !o.confirmed {
		printItems(os.Stderr, "This removes:", removal.Goes)
		printItems(os.Stderr, "It leaves:", removal.Stays)
		if !confirm("Remove " + who + "?") {
			return errors.New("nothing was removed; --yes skips the question")
		}
	}
	if err := t.Call(cmd.Context(), http.MethodDelete, wire.MembersPath, o.query(removal.User), nil, &removal); err != nil {
		return err
	}
	fmt.Printf("Removed %s.\n", who)
	if o.confirmed {
		printItems(os.Stdout, "Gone:", removal.Goes)
		printItems(os.Stdout, "Left:", removal.Stays)
	}
	return nil
}

func printItems(out io.Writer, heading string, items []string) {
	if len(items) > 0 {
		_, _ = fmt.Fprintln(out, heading) // nobody is left to tell
	}
	for _, item := range items {
		_, _ = fmt.Fprintf(out, "  %s\n", tableCell(item))
	}
}

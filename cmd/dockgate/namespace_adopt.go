//go:build !windows

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/proxy/adopt"
)

func init() {
	var confirmed bool
	cmd := &cobra.Command{
		Use:   "adopt NAMESPACE PROJECT|CONTAINER|VOLUME...",
		Short: "Move the host's Compose projects, containers or volumes into a namespace, with their data",
		Long: "Move the host's Compose projects, containers or volumes into a namespace, with their data.\n" +
			"Containers stop while their volumes are copied, get new IDs and lose their logs. If a name could\n" +
			"mean two things, write project/NAME, container/NAME or volume/NAME.",
		Example: "  dockgate namespace adopt alice shop\n  dockgate namespace adopt team-a container/db volume/backups --yes",
		Args:    cobra.MinimumNArgs(2),
		RunE: withSettings(func(cmd *cobra.Command, s *settings, args []string) error {
			if err := authz.CheckNamespaceName(args[0]); err != nil {
				return usageError{err}
			}
			return s.adopt(cmd, args[0], args[1:], confirmed)
		}),
	}
	cmd.Flags().BoolVarP(&confirmed, "yes", "y", false, "do not ask first")
	namespaceCmd.AddCommand(cmd)
}

func (s *settings) adopt(cmd *cobra.Command, namespace string, names []string, confirmed bool) error {
	upstream, err := s.openGatewaysDaemon()
	if err != nil {
		return err
	}
	gateway, err := s.openGateway(upstream)
	if err != nil {
		return err
	}
	if err := gateway.Policy.Current().CheckNamespace(namespace); err != nil {
		return err
	}
	plan, err := gateway.Adopter.Plan(cmd.Context(), namespace, names)
	if err != nil {
		return err
	}
	if len(plan.Objects()) > 0 {
		if !confirmed && !confirmAdoption(namespace, plan) {
			return errors.New("nothing was moved; --yes skips the question")
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		if err := gateway.Adopter.Run(ctx, plan, func(step string) { fmt.Fprintln(os.Stderr, printable(step)) }); err != nil {
			return err
		}
	}
	for _, object := range plan.Objects() {
		fmt.Printf("adopted %s\n", printable(object.String()))
	}
	if len(plan.Grants) > 0 {
		fmt.Println("These stay the host's. To keep them when a container is started, entered or recreated, each member needs:")
	}
	for _, grant := range plan.Grants {
		fmt.Printf("  dockgate grant USER use %s %s\n", grant.FullResource(), printable(shellescape.Quote(grant.Name)))
	}
	return nil
}

func confirmAdoption(namespace string, plan *adopt.Plan) bool {
	for _, object := range plan.Objects() {
		fmt.Fprintf(os.Stderr, "  %s\n", printable(object.String()))
	}
	return confirm(fmt.Sprintf("Move these into the namespace %q? Containers stop meanwhile, and lose their logs.", namespace))
}

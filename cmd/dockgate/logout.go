package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dockgate/client/connect"
	"dockgate/client/login"
)

func init() {
	var force bool
	cmd := &cobra.Command{
		Use:   "logout [URL]",
		Short: "Revoke this machine's login, and put the Docker context back",
		Long: "Revoke this machine's login, delete its key and Docker contexts, and select the context that was current before.\n" +
			"Containers keep running, but those that were given a Docker socket lose it. To come back takes a new invitation, or OIDC.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			home, err := login.FindHome()
			if err != nil {
				return err
			}
			gateway, err := chooseLogin(home, args)
			if err == nil {
				err = logout(cmd, home, gateway, force)
			}
			if errors.Is(err, login.ErrNotLoggedIn) {
				fmt.Println("Not logged in.")
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "delete the key even if the gateway cannot be told")
	rootCmd.AddCommand(cmd)
}

// chooseLogin returns the gateway that is named, else that of the login in use, else of the only one.
func chooseLogin(home login.Home, args []string) (login.Gateway, error) {
	if len(args) > 0 {
		return login.ParseURL(args[0])
	}
	if l := home.InUse(); l != nil {
		return l.Gateway, nil
	}
	logins, err := home.List()
	switch {
	case err != nil:
		return login.Gateway{}, err
	case len(logins) == 0:
		return login.Gateway{}, login.ErrNotLoggedIn
	case len(logins) == 1:
		return logins[0].Gateway, nil
	}
	choices := "this machine has several logins; choose one:"
	for _, l := range logins {
		choices += "\n  dockgate logout " + l.Address
	}
	return login.Gateway{}, errors.New(choices)
}

func logout(cmd *cobra.Command, home login.Home, gateway login.Gateway, force bool) error {
	if home.Has(gateway) && connectedTo(cmd.Context(), gateway) { // first, so that its last files can cross
		running, err := connect.FindHome()
		if err != nil {
			return err
		}
		if err := running.Disconnect(cmd.Context()); err != nil {
			return err
		}
		fmt.Println("Disconnected.")
	}
	revoked, err := home.Logout(cmd.Context(), gateway.Address, force)
	if err != nil {
		return err
	}
	if !revoked {
		warnf("the gateway was not told: if the key may have been copied, ask an administrator to run 'dockgate user revoke'")
	}
	fmt.Printf("Logged out of %s.\n", gateway.Address)
	return nil
}

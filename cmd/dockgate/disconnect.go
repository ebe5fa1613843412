package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dockgate/client/connect"
)

func init() {
	rootCmd.AddCommand(&cobra.Command{
		Use:   "disconnect",
		Short: "End `dockgate connect`, and put the Docker context back; containers keep running",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := connect.FindHome()
			if err != nil {
				return err
			}
			switch err := home.Disconnect(cmd.Context()); {
			case errors.Is(err, connect.ErrNotConnected):
				fmt.Println("Not connected.")
			case err != nil:
				return err
			default:
				fmt.Println("Disconnected. Your containers keep running.")
			}
			return nil
		},
	})
}

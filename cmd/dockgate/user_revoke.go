package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dockgate/tls"
)

func init() {
	var serial string
	cmd := &cobra.Command{
		Use:               "revoke NAME",
		Short:             "Revoke a user's certificates and end their connections",
		Args:              oneName,
		ValidArgsFunction: completeUser,
		RunE: withSettings(func(_ *cobra.Command, s *settings, args []string) error {
			return s.withCertificates(args[0], serial, s.revoke)
		}),
	}
	cmd.Flags().StringVar(&serial, "serial", "", "revoke only the certificate whose serial starts with this")
	userCmd.AddCommand(cmd)
}

// revoke goes on after a failure, so that no more certificates survive than must.
func (s *settings) revoke(records []tls.Record) (failures error) {
	for _, r := range records {
		if r.Revoked {
			fmt.Printf("Certificate %s of %s was already revoked.\n", r.Serial, r.User)
		} else if err := s.authority().Revoke(r); err != nil {
			failures = errors.Join(failures, err)
		} else {
			fmt.Printf("Revoked certificate %s of %s.\n", r.Serial, r.User)
		}
	}
	return failures
}

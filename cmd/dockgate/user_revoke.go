package main

import (
	"fmt"
	"slices"
	"strings"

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
			return s.withCertificates(args[0], serial, func(records []tls.Record) error {
				for _, r := range records {
					if r.Revoked {
						fmt.Printf("Certificate %s of %s was already revoked.\n", r.Serial, r.User)
						continue
					}
					if err := s.authority().Revoke(r); err != nil {
						return err
					}
					fmt.Printf("Revoked certificate %s of %s.\n", r.Serial, r.User)
				}
				return nil
			})
		}),
	}
	cmd.Flags().StringVar(&serial, "serial", "", "revoke only the certificate whose serial starts with this")
	userCmd.AddCommand(cmd)
}

// withCertificates calls change, under the lock, with all of the user's certificates or with the
// one whose serial starts as given.
func (s *settings) withCertificates(user, serial string, change func([]tls.Record) error) error {
	if err := s.requireCA(); err != nil {
		return err
	}
	ca := s.authority()
	return ca.Locked(func() error {
		records, err := ca.Records()
		if err != nil {
			return err
		}
		if records = slices.DeleteFunc(records, func(r tls.Record) bool { return r.User != user }); len(records) == 0 {
			return fmt.Errorf("the built-in CA has issued no certificate to %q: see 'dockgate user list'", user)
		}
		records = slices.DeleteFunc(records, func(r tls.Record) bool { return !strings.HasPrefix(r.Serial, strings.ToUpper(serial)) })
		if serial != "" && len(records) != 1 {
			return fmt.Errorf("%d certificates of %q have a serial that starts with %q: see 'dockgate user list'", len(records), user, serial)
		}
		return change(records)
	})
}

// completeUser offers the names that hold a certificate.
func completeUser(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	s, err := loadSettings()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	records, err := s.authority().Records()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var names []string
	for _, r := range records {
		if r.Current() {
			names = append(names, r.User)
		}
	}
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

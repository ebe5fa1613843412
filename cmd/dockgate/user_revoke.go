//go:build !windows

package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"dockgate/internal/reload"
	"dockgate/proxy/login"
	"dockgate/tls"
)

type userRevoke struct {
	serial string
	force  bool
}

func init() {
	var o userRevoke
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "Revoke a user's certificates and end their connections",
		Long: "Revoke a user's certificates and end their connections.\n" +
			"That includes those of which the state folder has no record, as after a restore from a backup.",
		Args:              oneName,
		ValidArgsFunction: completeUser,
		RunE: withSettings(func(_ *cobra.Command, s *settings, args []string) error {
			defer reload.AwaitRefresh()
			return s.withRecords(func(all []tls.Record) error { return o.run(s, args[0], all) })
		}),
	}
	cmd.Flags().StringVar(&o.serial, "serial", "", "revoke only the certificate whose serial starts with this")
	cmd.Flags().BoolVar(&o.force, "force", false, "revoke a name without a record even if it looks like a mistake")
	cmd.MarkFlagsMutuallyExclusive("serial", "force")
	userCmd.AddCommand(cmd)
}

func (o *userRevoke) run(s *settings, user string, all []tls.Record) error {
	if isAccount(user) {
		return fmt.Errorf("%q is a local account, which has no certificate: run 'dockgate user remove' to take it out of the policy", user)
	}
	if o.serial == "" && !slices.Contains(holders(all), user) {
		return o.revokeUnrecorded(s, user, holders(all))
	}
	records, err := certificatesOf(all, user, o.serial)
	if err != nil {
		return err
	}
	failures := s.revoke(records)
	if o.serial == "" {
		failures = errors.Join(failures, s.authority().RevokeUser(user))
	}
	return failures
}

// revokeUnrecorded refuses a name that is more likely a mistake, as the person who was meant
// would keep their access.
func (o *userRevoke) revokeUnrecorded(s *settings, user string, known []string) error {
	const noRecord = "the built-in CA has no record of a certificate of %q"
	const ifLost = "\nIf its record was lost in a restore, add --force"
	switch nearest := login.NearestUser(user, known); {
	case o.force:
	case nearest != "":
		return fmt.Errorf(noRecord+"; did you mean %q?"+ifLost, user, nearest)
	case s.TLSClientCA != "":
		return fmt.Errorf(noRecord+"; revoke one from another CA in the list of DOCKGATE_TLS_CRL"+ifLost, user)
	}
	if err := s.authority().RevokeUser(user); err != nil {
		return err
	}
	warnf(noRecord+": check the spelling, unless the state folder was restored", user)
	fmt.Printf("Any certificate that the built-in CA has issued to %s so far is now revoked.\n", user)
	return nil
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

//go:build !windows

package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/tls"
)

type userRenew struct {
	serial, out string
	ttl         lifetime
}

func init() {
	var o userRenew
	cmd := &cobra.Command{
		Use:   "renew NAME",
		Short: "Replace a user's bundles with fresh ones",
		Long: "Replace a user's bundles with fresh ones, with a new key and the same groups and namespace.\n" +
			"The old certificates work until they expire or are revoked, so nothing is interrupted.",
		Args:              oneName,
		ValidArgsFunction: completeUser,
		RunE: withSettings(func(_ *cobra.Command, s *settings, args []string) error {
			return s.withRecords(func(all []tls.Record) error { return o.renew(s, args[0], all) })
		}),
	}
	cmd.Flags().Var(&o.ttl, "ttl", "how long the certificate lasts, such as 12h or 90d (default: as long as the old one)")
	cmd.Flags().StringVar(&o.serial, "serial", "", "renew only the certificate whose serial starts with this")
	cmd.Flags().StringVar(&o.out, "out", "", "the folder for the bundle (default: where the old one was written)")
	userCmd.AddCommand(cmd)
}

func (o *userRenew) renew(s *settings, user string, all []tls.Record) error {
	records, err := certificatesOf(all, user, o.serial)
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(r tls.Record) bool { return !r.Current() })
	current := len(records)
	records = slices.DeleteFunc(records, func(r tls.Record) bool { return r.Login != nil })
	if len(records) == 0 && current > 0 {
		return fmt.Errorf("%q has no bundle, and a login renews itself: if it has ended, run 'dockgate invite --again %s'", user,
			shellescape.Quote(user))
	}
	if len(records) == 0 {
		return fmt.Errorf("what is revoked or already renewed cannot be renewed: issue a new certificate with 'dockgate user add %s'",
			shellescape.Quote(user))
	}
	if len(records) > 1 && o.out != "" {
		return fmt.Errorf("%q has %d bundles and --out takes one: choose it with --serial, from 'dockgate user list'", user, len(records))
	}
	ca := s.authority()
	for _, old := range records {
		if old.Damage != nil {
			return fmt.Errorf("certificate %s cannot be renewed while its record is damaged", old.Serial)
		}
		// A certificate's end is cut to the whole second.
		life := cmp.Or(time.Duration(o.ttl), old.Expires.Sub(old.Issued.Truncate(time.Second)))
		request, err := s.request(old.Claims, life, cmp.Or(o.out, ca.BundleDir(old.User, old.Bundle)))
		if err != nil {
			return err
		}
		request.Replaces = old.Serial
		fresh, err := ca.Issue(request)
		if err != nil {
			return fmt.Errorf("renew certificate %s: %w", old.Serial, err)
		}
		fmt.Printf("Renewed %s until %s, in %s.\n", user, formatTime(fresh.Expires), request.Bundle)
		if time.Now().Before(old.Expires) {
			fmt.Printf("The old certificate works until %s. To end it now:\n\n  dockgate user revoke %s --serial %s\n",
				formatTime(old.Expires), shellescape.Quote(user), old.Serial)
		}
	}
	return nil
}

//go:build !windows

package main

import (
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"dockgate/tls"
)

// expiryNotice is how long before its end a certificate is pointed out.
const expiryNotice = 30 * day

// expiresSoon gives less notice for a certificate that was issued for a short time.
func expiresSoon(r tls.Record) bool {
	return time.Until(r.Expires) < min(expiryNotice, r.Expires.Sub(r.Issued)/3)
}

func init() {
	var all bool
	var out output
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List client certificates, and point out those that expire soon",
		Args:    cobra.NoArgs,
		RunE:    withSettings(func(_ *cobra.Command, s *settings, _ []string) error { return s.listUsers(&out, all) }),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "include revoked and renewed certificates that have since expired")
	out.addFlag(cmd)
	userCmd.AddCommand(cmd)
}

func (s *settings) listUsers(out *output, all bool) error {
	if err := s.requireCA(); err != nil {
		return err
	}
	records, err := s.records()
	if err != nil {
		return err
	}
	type row struct {
		tls.Record
		Status string `json:"status"`
	}
	rows := []row{}
	for _, r := range records {
		if all || r.Current() || time.Now().Before(r.Expires) {
			rows = append(rows, row{r, certificateStatus(r)})
		}
	}
	return out.print(rows, func(table *tabwriter.Writer) {
		printRow(table, "USER", "NAMESPACE", "GROUPS", "EXPIRES", "STATUS", "SERIAL")
		for _, r := range rows {
			printRow(table, r.User, r.Namespace, strings.Join(r.Groups, ","), formatTime(r.Expires), r.Status, r.Serial)
		}
	})
}

func certificateStatus(r tls.Record) string {
	switch left := time.Until(r.Expires); {
	case r.Revoked:
		return "revoked"
	case r.Damage != nil:
		return "damaged"
	case left < 0:
		return "expired"
	case r.Renewed:
		return "renewed"
	case expiresSoon(r):
		return "expires in " + strings.ToLower(units.HumanDuration(left))
	}
	return "valid"
}

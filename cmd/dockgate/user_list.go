package main

import (
	"encoding/json"
	"os"
	"slices"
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
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List client certificates, and point out those that expire soon",
		Args:    cobra.NoArgs,
		RunE: withSettings(func(_ *cobra.Command, s *settings, _ []string) error {
			if err := s.requireCA(); err != nil {
				return err
			}
			records, err := s.authority().Records()
			if err != nil {
				return err
			}
			records = slices.DeleteFunc(records, func(r tls.Record) bool { return !all && !r.Current() && time.Now().After(r.Expires) })
			if asJSON {
				return printRecordsAsJSON(records)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			printRow(table, "USER", "NAMESPACE", "GROUPS", "EXPIRES", "STATUS", "SERIAL")
			for _, r := range records {
				printRow(table, r.User, r.Namespace, strings.Join(r.Groups, ","), formatTime(r.Expires), certificateStatus(r), r.Serial)
			}
			return table.Flush()
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "include revoked and renewed certificates that have since expired")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	userCmd.AddCommand(cmd)
}

func printRecordsAsJSON(records []tls.Record) error {
	out := json.NewEncoder(os.Stdout)
	for _, r := range records {
		if err := out.Encode(struct {
			tls.Record
			Status string `json:"status"`
		}{r, certificateStatus(r)}); err != nil {
			return err
		}
	}
	return nil
}

func certificateStatus(r tls.Record) string {
	switch left := time.Until(r.Expires); {
	case r.Revoked:
		return "revoked"
	case left < 0:
		return "expired"
	case r.Renewed:
		return "renewed"
	case expiresSoon(r):
		return "expires in " + strings.ToLower(units.HumanDuration(left))
	}
	return "valid"
}

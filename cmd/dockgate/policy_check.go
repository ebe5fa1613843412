//go:build !windows

package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/authz/policy"
)

type policyCheck struct {
	output
	strict bool
}

var policyCmd = group("policy", "Check, test and change the policy files")

func init() {
	var o policyCheck
	cmd := &cobra.Command{
		Use:   "check [FOLDER]",
		Short: "Find the mistakes in a policy folder, with no gateway or daemon",
		Args:  cobra.MaximumNArgs(1),
		RunE:  withSettings(o.run),
	}
	o.addFlag(cmd)
	cmd.Flags().BoolVar(&o.strict, "strict", false, "fail on warnings too")
	policyCmd.AddCommand(cmd)
}

func (o *policyCheck) run(_ *cobra.Command, s *settings, args []string) error {
	dir := s.policyDir()
	if len(args) > 0 {
		dir = args[0]
	}
	var report struct {
		Valid    bool            `json:"valid"`
		Objects  map[string]int  `json:"objects,omitempty"`
		Problems policy.Problems `json:"problems,omitempty"`
		Warnings policy.Problems `json:"warnings,omitempty"`
	}
	if snapshot, err := policy.Load(policy.Options{Dir: dir, LookupUser: s.LookupUser}); err == nil {
		report.Valid = !o.strict || len(snapshot.Warnings) == 0
		report.Objects = snapshot.Objects
		report.Warnings = snapshot.Warnings
	} else if !errors.As(err, &report.Problems) {
		return err
	}
	err := o.print(report, func(*tabwriter.Writer) {
		for _, warning := range report.Warnings {
			warnf("%s", warning)
		}
		if len(report.Problems) > 0 {
			fmt.Fprintln(os.Stderr, printable(report.Problems.Error()))
		}
		counts := []string{"The policy is valid."}
		for _, kind := range slices.Sorted(maps.Keys(report.Objects)) {
			counts = append(counts, fmt.Sprintf("  %d %s", report.Objects[kind], kind))
		}
		if report.Valid {
			fmt.Println(printable(strings.Join(counts, "\n")))
		}
	})
	if err == nil && !report.Valid {
		return exitStatus(exitFailure)
	}
	return err
}

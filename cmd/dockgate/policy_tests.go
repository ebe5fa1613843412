//go:build !windows

package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/authz/policy"
	"dockgate/proxy"
	"dockgate/proxy/policytest"
)

func init() {
	var folder string
	var out output
	cmd := &cobra.Command{
		Use:   "test FILE...",
		Short: "Run a table of requests and expected verdicts against a policy folder",
		Long: "Run a table of requests and expected verdicts through the gateway's own decision code, with no daemon.\n" +
			"The exit code is 1 if a case fails or a file does not load.",
		Args: cobra.MinimumNArgs(1),
		RunE: withSettings(func(cmd *cobra.Command, s *settings, paths []string) error {
			var results []caseResult
			for _, path := range paths {
				more, err := s.testPolicy(cmd.Context(), path, folder)
				if err != nil {
					return err
				}
				results = append(results, more...)
			}
			return reportCases(results, out)
		}),
	}
	cmd.Flags().StringVar(&folder, "policy", "", "the policy folder, in place of the one that the file names or else the gateway's")
	out.addFlag(cmd)
	policyCmd.AddCommand(cmd)
}

type caseResult struct {
	File string `json:"file"`
	policytest.Result
}

func (s *settings) testPolicy(ctx context.Context, path, folder string) (results []caseResult, err error) {
	file, err := policytest.Read(path)
	if err != nil {
		return nil, err
	}
	gateway := proxy.New(file.Daemon, s.LookupUser, s.Dir, slog.Default())
	gateway.Workloads = s.workloads()
	options := policy.Options{Dir: cmp.Or(folder, file.Policy, s.policyDir()), LookupUser: s.LookupUser, Daemon: gateway.Lookups}
	gateway.Policy, err = policy.Open(options)
	if err != nil {
		return nil, err
	}
	for _, result := range file.Run(ctx, gateway) {
		results = append(results, caseResult{path, result})
	}
	return results, nil
}

func reportCases(results []caseResult, out output) error {
	var report strings.Builder
	failed := 0
	for _, r := range results {
		if r.Passed {
			continue
		}
		failed++
		fmt.Fprintf(&report, "FAIL %s:%d: %s: ", r.File, r.Line, r.Name)
		if r.Got != r.Expect {
			fmt.Fprintf(&report, "expected %s, got %s\n", r.Expect, r.Got)
		} else {
			fmt.Fprintf(&report, "the message lacks %q\n", r.Lacks)
		}
		for line := range strings.Lines(r.Message) {
			fmt.Fprintf(&report, "\t%s\n", strings.TrimSpace(line))
		}
	}
	err := out.print(results, func(*tabwriter.Writer) {
		fmt.Printf("%s%d passed, %d failed\n", printable(report.String()), len(results)-failed, failed)
	})
	if err == nil && failed > 0 {
		return exitStatus(exitFailure)
	}
	return err
}

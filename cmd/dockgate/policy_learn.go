//go:build !windows

package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"dockgate/authz/derive"
	"dockgate/proxy/audit"
)

func init() {
	var learner derive.Learner
	cmd := &cobra.Command{
		Use:   "learn --user NAME [AUDIT-FILE]...",
		Short: "Print the smallest role that covers what a user did or was refused",
		Long: "Print the smallest role that covers what a user did or was refused.\n" +
			"Plain reads are in the log only if they were refused, or if DOCKGATE_AUDIT_READS was set.",
		Example: `  dockgate policy learn --user ci audit.log > ci.yaml
  dockgate policy reconcile -f ci.yaml`,
		RunE: withSettings(func(cmd *cobra.Command, s *settings, files []string) error { return learn(cmd, s, &learner, files) }),
	}
	cmd.Flags().StringVar(&learner.User, "user", "", "whose calls to cover")
	cmd.Flags().BoolVar(&learner.Names, "names", false, "limit rules to the objects in the log, where it has their real names")
	cmd.Flags().BoolVar(&learner.Dangerous, "dangerous", false, "put the rights beyond the role edit in force, and not in comments")
	policyCmd.AddCommand(cmd)
}

func learn(cmd *cobra.Command, s *settings, learner *derive.Learner, files []string) error {
	if learner.User == "" {
		return usagef("name the user with --user")
	}
	if len(files) == 0 {
		if stdin, err := os.Stdin.Stat(); s.AuditLog == audit.Stdout && (err != nil || stdin.Mode()&os.ModeCharDevice != 0) {
			return usagef("the gateway writes its audit log to standard output unless DOCKGATE_AUDIT_LOG is set: name a file, or pipe the log in")
		}
		files = []string{s.AuditLog}
	}
	var seen, sawReads bool
	err := readAudit(cmd.Context(), files, false, func(e *audit.Event) error {
		sawReads = sawReads || !e.Refused() && slices.ContainsFunc(e.Questions, func(q audit.Question) bool {
			return q.Path == "/_ping" || q.Verb == "list" && q.Resource == "containers"
		})
		if e.User.Username == learner.User {
			seen = true
			for _, q := range e.Questions {
				learner.Add(q.Attributes(e.User), q.Optional)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !seen {
		return fmt.Errorf("the log has no call by %q; check the name, and set DOCKGATE_AUDIT_READS=true if the tool only reads",
			learner.User)
	}
	manifest, dangers, err := learner.Manifest()
	if err != nil {
		return err
	}
	if !sawReads {
		warnf("the log seems to lack the plain reads that were allowed, so the role may too; record with DOCKGATE_AUDIT_READS=true")
	}
	if dangers > 0 {
		warnf("review the rights marked DANGEROUS at the end")
	}
	_, err = os.Stdout.Write(manifest)
	return err
}

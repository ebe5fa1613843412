//go:build !windows

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/proxy/review"
)

type canI struct {
	question
	asker
	list, quiet bool
}

func init() {
	var o canI
	cmd := &cobra.Command{
		Use:   "can-i VERB RESOURCE[/NAME] | VERB /URL | --list",
		Short: "Say whether the authorizers allow something, and why",
		Long: "Say whether the authorizers allow something, and why. The exit code is 0 for yes and 1 for no or an error.\n" +
			"Admission policies and plugins are not asked.",
		Example: `  dockgate can-i create containers
  dockgate can-i create containers/web --subresource exec --as alice
  dockgate can-i use privileges/privileged
  dockgate can-i use hostpaths/srv/data --subresource readonly
  dockgate can-i --list`,
		RunE: withSettings(o.run),
	}
	o.question.addFlags(cmd, "where the user's requests act")
	o.asker.addFlags(cmd)
	cmd.Flags().BoolVar(&o.list, "list", false, "list everything that is allowed")
	cmd.Flags().BoolVarP(&o.quiet, "quiet", "q", false, "print no answer; only set the exit code")
	rootCmd.AddCommand(cmd)
}

func (o *canI) run(cmd *cobra.Command, s *settings, args []string) error {
	if o.list {
		if len(args) > 0 || o.quiet || o.subresource != "" {
			return usagef("--list takes no verb, resource, --subresource or --quiet")
		}
		return o.listRules(cmd, s)
	}
	query, err := o.parse(args)
	if err != nil {
		return err
	}
	verdict, err := askReview(cmd.Context(), s, &o.asker, query, review.CanIPath, review.CanI)
	if err != nil {
		return err
	}
	if verdict.Failure != nil {
		warnf("%v", verdict.Failure)
	}
	if !o.quiet {
		err = o.print(verdict, func(*tabwriter.Writer) { printVerdict(verdict) })
	}
	if err == nil && !verdict.Allowed {
		return exitStatus(exitFailure)
	}
	return err
}

func printVerdict(verdict review.Verdict) {
	answer := "no"
	if verdict.Allowed {
		answer = "yes"
	}
	fmt.Println(printable(strings.TrimSuffix(answer+" - "+verdict.Reason, " - ")))
	for _, note := range verdict.Notes {
		fmt.Println(printable(note))
	}
	if verdict.Fix != "" {
		fmt.Println("To allow it, an administrator can run:", printable(verdict.Fix))
	}
}

func (o *canI) listRules(cmd *cobra.Command, s *settings) error {
	list, err := askReview(cmd.Context(), s, &o.asker, review.Query{Namespace: o.namespace, HostWide: o.hostWide}, review.RulesPath,
		review.Rules)
	if err != nil {
		return err
	}
	warnIncomplete(list.Incomplete)
	return o.print(list, func(table *tabwriter.Writer) {
		var rows [][]string
		for _, rule := range list.Rules {
			for _, target := range slices.Concat(rule.Resources, rule.NonResourceURLs) {
				rows = append(rows, []string{target, strings.Join(rule.ResourceNames, ","), strings.Join(rule.Verbs, ","), rule.From})
			}
		}
		slices.SortStableFunc(rows, func(a, b []string) int { return cmp.Compare(a[0], b[0]) })
		printRow(table, "RESOURCE OR URL", "NAMES", "VERBS", "FROM")
		for _, row := range rows {
			printRow(table, row...)
		}
	})
}

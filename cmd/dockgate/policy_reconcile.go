//go:build !windows

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

type policyReconcile struct {
	edit.ReconcileOptions
	output
	file string
}

func init() {
	var o policyReconcile
	cmd := &cobra.Command{
		Use:   "reconcile -f FILE",
		Short: "Add the roles and bindings in a file to the policy folder",
		Long: "Add the roles, rules, bindings and subjects that the policy folder lacks. Objects are changed\n" +
			"in the files that hold them, comments stay, and a second run changes nothing.",
		Args: cobra.NoArgs,
		RunE: withSettings(o.run),
	}
	o.addFlag(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&o.file, "filename", "f", "", "the manifest; - is standard input")
	flags.BoolVar(&o.DryRun, "dry-run", false, "only say what would change")
	flags.BoolVar(&o.RemoveExtraPermissions, "remove-extra-permissions", false, "remove the rules that the manifest's role does not cover")
	flags.BoolVar(&o.RemoveExtraSubjects, "remove-extra-subjects", false, "remove the subjects that the manifest's binding does not name")
	policyCmd.AddCommand(cmd)
}

// readInput reads a file, or standard input for "-", and returns a name for it.
func readInput(path string) (name string, data []byte, err error) {
	if path == "-" {
		data, err = yamlfile.ReadAll(os.Stdin)
		path = "stdin"
	} else {
		data, err = yamlfile.ReadFile(path)
	}
	if err != nil {
		return "", nil, yamlfile.Problems{yamlfile.FileProblem(path, err)}
	}
	return path, data, nil
}

func (o *policyReconcile) run(_ *cobra.Command, s *settings, _ []string) error {
	if o.file == "" {
		return usagef("name the manifest with -f FILE")
	}
	name, text, err := readInput(o.file)
	if err != nil {
		return err
	}
	changes, err := edit.Reconcile(s.policyDir(), name, text, o.ReconcileOptions)
	if err != nil {
		return err
	}
	if len(changes) == 0 {
		return fmt.Errorf("%s holds no objects", name)
	}
	return o.print(changes, func(*tabwriter.Writer) {
		for _, change := range changes {
			fmt.Print(printable(o.describe(change)))
		}
	})
}

func (o *policyReconcile) describe(change edit.Change) string {
	var text strings.Builder
	text.WriteString(strings.ToLower(change.Kind) + "/" + change.Name)
	if change.Namespace != "" {
		text.WriteString(" in the namespace " + change.Namespace)
	}
	switch text.WriteString(" " + change.Result); {
	case change.Result == edit.Skipped:
		text.WriteString(" (not a role or binding: copy it into the policy folder)")
	case o.DryRun:
		text.WriteString(" (dry run)")
	case change.Result != edit.Unchanged:
		text.WriteString(" (" + change.File + ")")
	}
	list := func(sign string, rules []rbac.Rule, subjects []rbac.Ref) {
		for _, rule := range rules {
			targets := strings.Join(slices.Concat(rule.Resources, rule.NonResourceURLs), ",")
			text.WriteString("\n  " +
				strings.TrimSpace(sign+strings.Join(rule.Verbs, ",")+" "+targets+" "+strings.Join(rule.ResourceNames, ",")))
		}
		for _, subject := range subjects {
			text.WriteString("\n  " + sign + subject.String())
		}
	}
	list("- ", change.RemovedRules, change.RemovedSubjects)
	list("+ ", change.AddedRules, change.AddedSubjects)
	return text.String() + "\n"
}

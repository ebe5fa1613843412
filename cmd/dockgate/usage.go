package main

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/proxy/usage"
)

func init() { rootCmd.AddCommand(usageCommand("usage")) }

// usageCommand is both "usage" and "namespace list".
func usageCommand(name string) *cobra.Command {
	var out output
	var where place
	cmd := &cobra.Command{
		Use:   name,
		Short: "Show what namespaces use of each limit: your own, or for an administrator all",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			target, err := openTarget(cmd)
			if err != nil {
				return err
			}
			var list []usage.Namespace
			if err := target.Call(cmd.Context(), http.MethodGet, usage.Path, where.query(""), nil, &list); err != nil {
				return err
			}
			warned := map[string]bool{}
			for _, n := range list {
				for _, problem := range n.Problems {
					if !warned[problem] {
						warnf("%s", problem)
					}
					warned[problem] = true
				}
			}
			detailed := len(list) == 1 && (name == "usage" || where.namespace != "")
			return out.print(list, func(table *tabwriter.Writer) { printUsage(table, list, detailed) })
		},
	}
	cmd.Flags().StringVarP(&where.namespace, "namespace", "n", "", "only this namespace, with what takes the most disk space")
	addTargetFlag(cmd)
	out.addFlag(cmd)
	return cmd
}

func printUsage(table *tabwriter.Writer, list []usage.Namespace, detailed bool) {
	heading := []string{"NAME"}
	for _, resource := range usage.Resources {
		heading = append(heading, strings.ToUpper(string(resource)))
	}
	printRow(table, heading...)
	var largest [][]string
	for _, n := range list {
		row := []string{n.Name}
		for _, resource := range usage.Resources {
			row = append(row, n.Cell(resource))
		}
		printRow(table, row...)
		for _, item := range n.Largest {
			largest = append(largest, []string{item.Name, item.Kind, usage.Bytes(item.Bytes)})
		}
	}
	if detailed {
		printSection(table, largest, "LARGEST ON DISK", "KIND", "SIZE")
	}
	for _, n := range list {
		if stop := n.Stopped; stop != nil {
			fmt.Fprintln(table)
			printRow(table, fmt.Sprintf("The namespace %q was stopped at %s (%s), as %s. Nothing was deleted.",
				n.Name, formatTime(stop.Time), cmp.Or(strings.Join(stop.Containers, ", "), "its transfers"), stop.Reason))
		}
	}
}

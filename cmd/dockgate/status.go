package main

import (
	"cmp"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dockgate/client/connect"
)

func init() {
	var out output
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the link and the ports of `dockgate connect`",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := connect.FindHome()
			if err != nil {
				return err
			}
			status, err := home.Status(cmd.Context())
			if err != nil {
				return err
			}
			return out.print(status, func(table *tabwriter.Writer) {
				printSection(table, summaryRows(status))
				printSection(table, portRows(status), "LOCAL PORT", "CONTAINER", "PORT", "NOTE")
			})
		},
	}
	out.addFlag(cmd)
	rootCmd.AddCommand(cmd)
}

// printSection prints nothing without rows. The empty line before a heading starts new columns.
func printSection(table *tabwriter.Writer, rows [][]string, heading ...string) {
	if len(rows) > 0 && len(heading) > 0 {
		fmt.Fprintln(table)
		printRow(table, heading...)
	}
	for _, row := range rows {
		printRow(table, row...)
	}
}

func summaryRows(status connect.Status) [][]string {
	link := "online"
	if status.Offline != "" {
		link = "offline: " + status.Offline
	}
	return [][]string{
		{"Gateway", status.Gateway + " (" + link + ")"},
		{"User", status.User},
		{"Namespace", cmp.Or(status.Namespace, "none (host-wide)")},
		{"Socket", status.Host},
	}
}

func portRows(status connect.Status) (rows [][]string) {
	for _, port := range status.Ports {
		note := ""
		if port.Asked != "" {
			note = port.Asked + " is taken, or needs root"
		}
		rows = append(rows, []string{port.Local.String(), port.Container, port.Port, note})
	}
	return rows
}

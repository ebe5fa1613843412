package main

import (
	"cmp"
	"fmt"
	"strconv"
	"text/tabwriter"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"dockgate/client/connect"
)

func init() {
	var out output
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the ports, folders, progress and conflicts of `dockgate connect`",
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
				printSection(table, folderRows(status), "PATH", "ACCESS", "FILES", "SIZE", "PROBLEM")
				printSection(table, conflictRows(status), "CHANGED ON BOTH SIDES", "THE OTHER VERSION", "WHEN")
				printSection(table, refusedRows(status), "NOT SYNCHRONIZED", "REASON")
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
	rows := [][]string{
		{"Gateway", status.Gateway + " (" + link + ")"},
		{"User", status.User},
		{"Namespace", cmp.Or(status.Namespace, "none (host-wide)")},
		{"Socket", status.Host},
	}
	if len(status.Files.Binds) == 0 {
		return rows
	}
	files := "in step"
	switch {
	case !status.Files.Connected:
		files = "waiting for the gateway: " + cmp.Or(status.FilesOffline, "connecting")
	case status.Files.Progress.TotalFiles > 0:
		files = "synchronizing " + connect.DescribeProgress(status.Files.Progress)
	}
	return append(rows, []string{"Files", files}, []string{"Trash", status.Files.Trash})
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

func folderRows(status connect.Status) (rows [][]string) {
	for _, bind := range status.Files.Binds {
		access := "read-write"
		if bind.ReadOnly {
			access = "read-only"
		}
		rows = append(rows, []string{bind.Path, access, strconv.FormatInt(bind.Files, 10), units.HumanSize(float64(bind.Bytes)), bind.Error})
	}
	return rows
}

func conflictRows(status connect.Status) (rows [][]string) {
	for _, conflict := range status.Files.Conflicts {
		rows = append(rows, []string{conflict.Path, conflict.Copy, formatTime(conflict.Time)})
	}
	return rows
}

func refusedRows(status connect.Status) (rows [][]string) {
	for _, refusal := range status.Files.Refused {
		rows = append(rows, []string{refusal.Path, refusal.Reason})
	}
	return rows
}

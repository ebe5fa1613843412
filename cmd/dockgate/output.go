package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
)

// output is the flag -o.
type output struct{ json bool }

func (o *output) addFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "json, in place of text")
}

func (o *output) Type() string   { return "format" }
func (o *output) String() string { return "" }

func (o *output) Set(format string) error {
	o.json = format == "json"
	if !o.json {
		return errors.New("the only format is json")
	}
	return nil
}

// print writes value as JSON, or else whatever text writes, with its tabs aligned.
func (o *output) print(value any, text func(table *tabwriter.Writer)) error {
	if o.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	text(table)
	return table.Flush()
}

// warnf reports something that does not stop the command.
func warnf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "dockgate: warning: %s\n", printable(fmt.Sprintf(format, args...)))
}

// printable keeps other people's text from steering a terminal. Newlines and tabs stay.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsGraphic(c) || c == '\n' || c == '\t' {
			return c
		}
		return unicode.ReplacementChar
	}, text)
}

// printRow writes one line of a table for a tabwriter, whatever the cells hold.
func printRow(table io.Writer, cells ...string) {
	for i := range cells {
		cells[i] = tableCell(cells[i])
	}
	_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Flush reports a failure.
}

// tableCell puts text on one line, with a hyphen for nothing.
func tableCell(text string) string {
	return cmp.Or(strings.Join(strings.Fields(printable(text)), " "), "-")
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04 MST")
}

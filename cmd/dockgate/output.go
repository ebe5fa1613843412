package main

import (
	"encoding/json"
	"errors"
	"os"
	"text/tabwriter"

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
	if o.json = format == "json"; !o.json {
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

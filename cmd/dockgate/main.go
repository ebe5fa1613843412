// Command dockgate lets many people and tools share one Docker daemon without sharing root.
//
// Each command is one file, which adds it to its parent in an init function.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

// Exit codes.
const (
	exitFailure = 1 // the command ran, and failed or answered no
	exitUsage   = 2 // the command line or a setting is wrong
)

// The commands that have subcommands.
var (
	rootCmd = &cobra.Command{
		Use:           "dockgate",
		Short:         "Share one Docker daemon without sharing root",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	userCmd   = group("user", "Issue, list, renew and revoke client certificates")
	policyCmd = group("policy", "Check, test and change the policy files")
)

// group adds a command that only holds others.
func group(name, summary string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	rootCmd.AddCommand(cmd)
	return cmd
}

// exitStatus ends the program with that code and no message, as the command has said its piece.
type exitStatus int

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(int(e)) }

// usageError is a mistake on the command line or in a setting.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	started := false
	markStart(rootCmd, &started)
	cmd, err := rootCmd.ExecuteC()
	var status exitStatus
	switch {
	case err == nil:
	case errors.As(err, &status):
		os.Exit(int(status))
	case !started || errors.As(err, &usageError{}):
		fmt.Fprintf(os.Stderr, "dockgate: %s\nSee '%s --help'.\n", printable(strings.TrimSpace(err.Error())), cmd.CommandPath())
		if cmd.Name() == "can-i" { // as in kubectl
			os.Exit(exitFailure)
		}
		os.Exit(exitUsage)
	default:
		fmt.Fprintf(os.Stderr, "dockgate: %s\n", printable(err.Error()))
		os.Exit(exitFailure)
	}
}

// markStart tells a command's own errors from cobra's, which all come before it starts.
func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		markStart(child, started)
	}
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

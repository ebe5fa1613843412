// Command dockgate lets many people and tools share one Docker daemon without sharing root.
//
// Each command is one file, which adds it to its parent in an init function. A Windows build
// has only the commands for the user's machine: the gateway's files leave themselves out.
package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Exit codes.
const (
	exitFailure = 1 // the command ran, and failed or answered no
	exitUsage   = 2 // the command line or a setting is wrong
)

var rootCmd = &cobra.Command{
	Use:           "dockgate",
	Short:         "Share one Docker daemon without sharing root",
	SilenceErrors: true,
	SilenceUsage:  true,
}

// exitStatus ends the program with that code and no message, as the command has said its piece.
type exitStatus int

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(int(e)) }

// usageError is a mistake on the command line or in a setting.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	started := false // an error before that is about the command line
	rootCmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := checkFlags(cmd)
		started = err == nil
		if started {
			renewLogin(cmd)
		}
		return err
	}
	cmd, err := rootCmd.ExecuteC()
	if err == nil {
		return
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	fmt.Fprintf(os.Stderr, "dockgate: %s\n", printable(strings.TrimSpace(err.Error())))
	if !started || errors.As(err, &usageError{}) {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		if cmd.Name() != "can-i" { // which follows kubectl
			os.Exit(exitUsage)
		}
	}
	os.Exit(exitFailure)
}

// checkFlags also refuses an empty value: it is usually an unset shell variable, and the default
// may be the laxer choice.
func checkFlags(cmd *cobra.Command) error {
	err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = errors.Join(err, emptyValue("--"+flag.Name))
		}
	})
	return err
}

func emptyValue(source string) error {
	return fmt.Errorf("%s has an empty value: give it one, or leave it out", source)
}

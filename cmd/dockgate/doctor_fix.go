//go:build !windows

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dockgate/engine/daemon"
	"dockgate/internal/daemonjson"
	"dockgate/internal/suggest"
)

// daemonFixer is "doctor --fix" with its flags.
type daemonFixer struct {
	asked, confirmed bool
	file             string
	skip             []string
}

func (f *daemonFixer) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.asked, "fix", false, "show the daemon.json that a shared host should have, and ask whether to write it")
	flags.StringVar(&f.file, "daemon-config", "", "with --fix, the daemon.json (default: the one that the running daemon read)")
	flags.StringSliceVar(&f.skip, "skip", nil, "with --fix, a key to leave out, such as userns-remap (repeatable)")
	flags.BoolVarP(&f.confirmed, "yes", "y", false, "with --fix, do not ask first")
}

func (f *daemonFixer) checkFlags() error {
	if !f.asked && (f.confirmed || f.file != "" || len(f.skip) > 0) {
		return usagef("--daemon-config, --skip and --yes need --fix")
	}
	var names []string
	for _, setting := range sharedHostSettings(&daemonFacts{}, &daemonjson.File{}) {
		names = append(names, setting.name)
	}
	for _, name := range f.skip {
		if !slices.Contains(names, name) {
			return usageError{suggest.Unknown("key", name, names)}
		}
	}
	return nil
}

func (f *daemonFixer) run(cmd *cobra.Command, s *settings) error {
	address := s.upstreams()[0]
	facts, err := readDaemonFacts(cmd.Context(), address, s.UpstreamCertPath)
	if err != nil {
		return fmt.Errorf("the right settings depend on the running daemon, and %s does not answer: %w", address, err)
	}
	config, err := f.openConfig(cmd.Context(), address, facts)
	if err != nil {
		return err
	}
	var report strings.Builder
	added := f.addSettings(&report, config, facts)
	if added {
		fmt.Fprintf(&report, "%s would be:\n\n%s\n", config.Path, config.Text())
	} else {
		fmt.Fprintf(&report, "There is nothing to add to %s.\n", config.Path)
	}
	out := cmd.OutOrStdout()
	if _, err := io.WriteString(out, printable(report.String())); err != nil || !added {
		return err
	}
	if !f.confirmed && !confirm("Write it? The daemon is not restarted.") {
		return errors.New("nothing was written; --skip KEY leaves a key out, and --yes skips the question")
	}
	backup, err := config.Save()
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w", config.Path, err)
	}
	undo := "There was none before, so to undo it, delete it."
	if backup != "" {
		undo = "The previous one is " + backup + "."
	}
	_, err = fmt.Fprintf(out, "Wrote %s. %s\nIt takes effect when you restart the daemon, which stops its containers: "+
		"systemctl restart docker\n", printable(config.Path), printable(undo))
	return err
}

func readDaemonFacts(ctx context.Context, address, certPath string) (*daemonFacts, error) {
	transport, err := daemon.Connect(address, certPath)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	facts := &daemonFacts{}
	return facts, (&daemon.Client{Transport: transport}).Info(ctx, facts)
}

// openConfig guesses no file: this machine's /etc/docker may be another daemon's.
func (f *daemonFixer) openConfig(ctx context.Context, address string, facts *daemonFacts) (*daemonjson.File, error) {
	flags, err := daemonjson.FlagsOf(ctx, address)
	switch {
	case err != nil && f.file == "":
		return nil, fmt.Errorf("cannot find the daemon's process, and so its daemon.json: %w\n"+
			"Run this as root on the daemon's host, or name the file with --daemon-config", err)
	case err != nil:
		warnf("cannot read the daemon's flags (%v). It does not start if a key below is also a flag in its unit", err)
	case f.file == "" && flags["config-file"] == "" && facts.Has(daemon.Rootless):
		return nil, errors.New("name a rootless daemon's file with --daemon-config; it is usually its account's ~/.config/docker/daemon.json")
	}
	return daemonjson.Open(cmp.Or(f.file, flags.ConfigFile()), flags)
}

// addSettings says of each setting what it changes, or why it is left out.
func (f *daemonFixer) addSettings(report *strings.Builder, config *daemonjson.File, facts *daemonFacts) (added bool) {
	for _, setting := range sharedHostSettings(facts, config) {
		reason := setting.unfit
		if slices.Contains(f.skip, setting.name) {
			reason = "--skip"
		}
		if reason == "" {
			if err := config.Add(setting.lines...); err != nil {
				reason = err.Error()
			}
		}
		if reason != "" {
			fmt.Fprintf(report, "  %s is not added: %s\n\n", setting.name, reason)
			continue
		}
		added = true
		for _, line := range setting.lines {
			fmt.Fprintf(report, "+ %s\n", line)
		}
		fmt.Fprintf(report, "    %s\n\n", strings.NewReplacer("\n", "\n    ", ". ", ".\n    ").Replace(setting.changes))
	}
	return added
}

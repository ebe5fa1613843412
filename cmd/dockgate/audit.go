//go:build !windows

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/engine"
	"dockgate/proxy/audit"
)

type auditView struct {
	user, namespace, verb, resource, name string
	since                                 lifetime
	refused, follow                       bool
	output

	// waiting holds the calls that have begun. One that is not a stream gets a single row, at its end.
	waiting map[string]*audit.Event
	headed  bool
}

func init() {
	v := auditView{waiting: map[string]*audit.Event{}}
	cmd := &cobra.Command{
		Use:   "audit [FILE]...",
		Short: "Show the audit log as a table",
		Long:  "Show the audit log as a table. Without FILE it reads DOCKGATE_AUDIT_LOG, and - is standard input.",
		Example: `  dockgate audit --user alice --since 1h
  dockgate audit --refused --follow /var/log/dockgate/audit.log
  journalctl -u dockgate -o cat | dockgate audit --resource containers/exec -`,
		RunE: withSettings(v.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&v.user, "user", "", "only this user's calls")
	flags.StringVarP(&v.namespace, "namespace", "n", "", "only calls in this namespace")
	flags.StringVar(&v.verb, "verb", "", "only calls that asked for this verb, such as delete or use")
	flags.StringVar(&v.resource, "resource", "",
		"only calls that asked for this resource, such as containers, containers/exec or privileges")
	flags.StringVar(&v.name, "name", "", "only calls that asked for this name")
	flags.Var(&v.since, "since", "only the last stretch of time, such as 15m or 7d")
	flags.BoolVar(&v.refused, "refused", false, "only refusals")
	flags.BoolVarP(&v.follow, "follow", "f", false, "wait for more, also after the file is rotated")
	v.addFlag(cmd)
	rootCmd.AddCommand(cmd)
}

func (v *auditView) run(cmd *cobra.Command, s *settings, files []string) error {
	if err := readAudit(cmd.Context(), s, files, v.follow, v.show); err != nil {
		return err
	}
	oldestFirst := func(a, b *audit.Event) int { return a.Received.Compare(b.Received.Time) }
	for _, e := range slices.SortedFunc(maps.Values(v.waiting), oldestFirst) {
		if err := v.printRow(e, "no end"); err != nil {
			return err
		}
	}
	return nil
}

// readAudit visits the events in files, or in the configured log if there are none. With follow,
// it waits for more in the last file.
func readAudit(ctx context.Context, s *settings, files []string, follow bool, visit func(*audit.Event) error) error {
	if len(files) == 0 {
		if stdin, err := os.Stdin.Stat(); s.AuditLog == audit.Stdout && (err != nil || stdin.Mode()&os.ModeCharDevice != 0) {
			return usagef("the gateway writes its audit log to standard output unless DOCKGATE_AUDIT_LOG is set: " +
				"name a file, or pipe the log in")
		}
		files = []string{s.AuditLog}
	}
	for i, name := range files {
		var source io.ReadCloser
		var err error
		switch {
		case name == "-":
			source = io.NopCloser(os.Stdin)
			name = "standard input"
		case follow && i == len(files)-1:
			source, err = audit.Follow(ctx, name)
		default:
			source, err = os.Open(name)
		}
		if err != nil {
			return err
		}
		if err := errors.Join(visitEvents(name, source, visit), source.Close()); err != nil {
			return err
		}
	}
	return nil
}

func visitEvents(name string, source io.Reader, visit func(*audit.Event) error) error {
	warned := false
	for e, err := range audit.Read(source) {
		if errors.Is(err, audit.ErrNotAnEvent) {
			if !warned {
				warnf("%s: %v; such lines are skipped", name, err)
			}
			warned = true
			continue
		}
		if err == nil {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *auditView) matches(e *audit.Event) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	asked := func(q audit.Question) bool {
		return !q.Optional && is(v.verb, q.Verb) && is(v.name, q.Name) && (is(v.resource, q.Resource) || v.resource == q.FullResource())
	}
	return is(v.user, e.User.Username) && is(v.namespace, e.ObjectRef.Namespace) && (!v.refused || e.Refused()) &&
		(v.since == 0 || time.Since(e.StageTime.Time) <= time.Duration(v.since)) &&
		(asked(audit.Question{Verb: e.Verb, ObjectRef: e.ObjectRef}) || slices.ContainsFunc(e.Questions, asked))
}

func (v *auditView) show(e *audit.Event) error {
	delete(v.waiting, e.AuditID)
	switch code := strconv.Itoa(e.ResponseStatus.Code); {
	case !v.matches(e):
		return nil
	case v.json:
		return json.NewEncoder(os.Stdout).Encode(e)
	case e.Refused():
		return v.printRow(e, "refused "+code)
	case e.Stage == audit.RequestReceived && e.Stream:
		return v.printRow(e, "started")
	case e.Stage == audit.RequestReceived:
		v.waiting[e.AuditID] = e
		return nil
	case e.Stream:
		return v.printRow(e, "ended "+code)
	default:
		return v.printRow(e, code)
	}
}

// printRow has fixed widths, so that a row can go out at once.
func (v *auditView) printRow(e *audit.Event, result string) error {
	const layout = "%-19s  %-12s  %-12s  %-6s  %-19s  %-20s  %-11s  %s"
	if !v.headed {
		v.headed = true
		fmt.Printf(layout+"\n", "TIME", "USER", "NAMESPACE", "VERB", "RESOURCE", "NAME", "RESULT", "DETAIL")
	}
	path, _, _ := strings.Cut(e.RequestURI, "?")
	name := e.ObjectRef.Name
	if len(name) == 64 && engine.MayBeID(name) {
		name = name[:12]
	}
	row := fmt.Sprintf(layout, e.StageTime.Local().Format(time.DateTime), tableCell(e.User.Username), tableCell(e.ObjectRef.Namespace),
		tableCell(e.Verb), tableCell(cmp.Or(e.ObjectRef.FullResource(), path)), tableCell(name), result, tableCell(auditDetail(e)))
	_, err := fmt.Println(row)
	return err
}

func auditDetail(e *audit.Event) string {
	var parts []string
	if len(e.Command) > 0 {
		parts = append(parts, shellescape.QuoteCommand(e.Command))
	}
	if e.Refused() {
		return strings.Join(append(parts, e.Annotations[audit.ReasonKey]), ": ")
	}
	if used := e.Privileges(); len(used) > 0 {
		parts = append(parts, "uses "+strings.Join(used, ", "))
	}
	if e.Stream && e.Stage == audit.ResponseComplete {
		parts = append(parts, "after "+e.StageTime.Sub(e.Received.Time).Round(time.Millisecond).String())
	}
	if e.ResponseStatus.Message != "" {
		parts = append(parts, e.ResponseStatus.Message)
	}
	return strings.Join(parts, "; ")
}

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/engine"
	"dockgate/proxy/admin/wire"
	"dockgate/proxy/audit"
)

type auditView struct {
	filter audit.Filter
	follow bool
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
		Long: "Show the audit log as a table. A FILE of - is standard input.\n" +
			"Without FILE it reads the file DOCKGATE_AUDIT_LOG on the gateway's machine, and otherwise the recent events\n" +
			"that the gateway keeps. A team lead sees those of their namespace.",
		Example: `  dockgate audit --user alice --since 1h
  dockgate audit --since 2026-03-01 --until "2026-03-02 14:30"
  dockgate audit --refused --follow /var/log/dockgate/audit.log
  journalctl -u dockgate -o cat | dockgate audit --resource containers/exec -`,
		RunE: v.run,
	}
	addTargetFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&v.filter.User, "user", "", "only this user's calls")
	flags.StringVarP(&v.filter.Namespace, "namespace", "n", "", "only calls in this namespace and its sandboxes")
	flags.StringVar(&v.filter.Verb, "verb", "", "only calls that asked for this verb, such as delete or use")
	flags.StringVar(&v.filter.Resource, "resource", "",
		"only calls that asked for this resource, such as containers, containers/exec or privileges")
	flags.StringVar(&v.filter.Name, "name", "", "only calls that asked for this name")
	flags.Var(moment{at: &v.filter.Since}, "since", "only from this date, date and time, or length of time ago, such as 15m or 7d")
	flags.Var(moment{at: &v.filter.Until, wholeDay: true}, "until", "only up to such a time; a date includes its whole day")
	flags.BoolVar(&v.filter.Refused, "refused", false, "only refusals")
	flags.BoolVarP(&v.follow, "follow", "f", false, "wait for more, also after the file is rotated")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	v.addFlag(cmd)
	rootCmd.AddCommand(cmd)
}

func (v *auditView) run(cmd *cobra.Command, files []string) error {
	if !v.filter.Until.IsZero() && !v.filter.Since.Before(v.filter.Until) {
		return usagef("--since must be earlier than --until")
	}
	if err := v.read(cmd, files); err != nil {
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

// read prefers the whole log to the recent events, where it can be had.
func (v *auditView) read(cmd *cobra.Command, files []string) error {
	if len(files) == 0 {
		t, err := openTarget(cmd)
		if err != nil {
			return err
		}
		if t.remote != "" || t.auditLog == audit.Stdout {
			return readRecent(cmd.Context(), t, &v.filter, v.follow, v.show)
		}
		files = []string{t.auditLog}
	}
	return readAudit(cmd.Context(), files, v.follow, v.show)
}

func (v *auditView) show(e *audit.Event) error {
	delete(v.waiting, e.AuditID)
	switch code := strconv.Itoa(e.ResponseStatus.Code); {
	case !v.filter.Matches(e):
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
	if engine.IsFullID(name) {
		name = name[:12]
	}
	row := fmt.Sprintf(layout, e.StageTime.Local().Format(time.DateTime), tableCell(e.User.Username), tableCell(e.ObjectRef.Namespace),
		tableCell(e.Verb), tableCell(cmp.Or(e.ObjectRef.FullResource(), path)), tableCell(name), result, tableCell(auditDetail(e)))
	_, err := fmt.Println(row)
	return err
}

func auditDetail(e *audit.Event) string {
	var parts []string
	var asked []string // as on the command line of docker
	for _, port := range e.Ports {
		asked = append(asked, "-p", port)
	}
	for _, tag := range e.Tags {
		asked = append(asked, "-t", tag)
	}
	if e.Image != "" {
		asked = append(asked, e.Image)
	}
	if asked = append(asked, e.Command...); len(asked) > 0 {
		parts = append(parts, shellescape.QuoteCommand(asked))
	}
	if change := e.Annotations[wire.ChangeKey]; change != "" {
		parts = append(parts, change)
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

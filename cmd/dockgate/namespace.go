//go:build !windows

package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/suggest"
	"dockgate/proxy/helper"
	"dockgate/proxy/namespace"
	"dockgate/proxy/sandbox"
)

var namespaceCmd = group("namespace", "Show, clean and fill namespaces")

func init() {
	var olderThan lifetime
	var confirmed bool
	clean := &cobra.Command{
		Use:     "clean NAMESPACE",
		Short:   "Remove a namespace's objects, running containers, volumes and build data included",
		Example: "  dockgate namespace clean alice\n  dockgate namespace clean ci --older-than 24h --yes",
		Args:    cobra.ExactArgs(1),
		RunE: withSettings(func(cmd *cobra.Command, s *settings, args []string) error {
			if err := authz.CheckNamespaceName(args[0]); err != nil {
				return usageError{err}
			}
			return s.cleanNamespace(cmd, args[0], time.Duration(olderThan), confirmed)
		}),
	}
	clean.Flags().Var(&olderThan, "older-than",
		"only what was created longer ago than this, such as 12h or 7d, and is not in use by something newer")
	clean.Flags().BoolVarP(&confirmed, "yes", "y", false, "do not ask first")
	namespaceCmd.AddCommand(clean, usageCommand("list"))
}

// openGatewaysDaemon goes straight to the daemon, as whoever runs the command may.
func (s *settings) openGatewaysDaemon() (http.RoundTripper, error) {
	if s.lastStartLost && s.given[envPrefix+"UPSTREAM"] == "" {
		return nil, usagef("name the daemon with DOCKGATE_UPSTREAM, as the gateway's is not known")
	}
	return s.openDaemon()
}

func (s *settings) openNamespaces() (*namespace.Manager, error) {
	upstream, err := s.openGatewaysDaemon()
	client := &daemon.Client{Transport: upstream}
	work := journal.New(s.Dir)
	helpers := helper.NewRunner(upstream, work, slog.Default())
	return namespace.NewManager(namespace.Options{Lookups: client, Daemon: client, Helpers: helpers, Journal: work, StateDir: s.Dir}), err
}

func (s *settings) cleanNamespace(cmd *cobra.Command, name string, olderThan time.Duration, confirmed bool) error {
	manager, err := s.openNamespaces()
	if err != nil {
		return err
	}
	space := manager.Space(name)
	items, err := space.Items(cmd.Context())
	if err != nil {
		return err
	}
	hasObjects := len(items) > 0
	var builds *buildData
	var sandboxes []string
	if olderThan > 0 {
		items = namespace.OlderThan(items, time.Now().Add(-olderThan))
	} else if sandboxes, err = sandbox.Live(s.Dir, name); err == nil {
		builds, err = s.findBuildData(cmd.Context(), manager.ImageStore().Daemon, name)
	}
	if err != nil {
		return err
	}
	if !hasObjects && builds.empty() {
		if err := s.checkSpeltNamespace(name); err != nil {
			return err
		}
	}
	if len(items)+len(sandboxes) == 0 && builds.empty() {
		fmt.Printf("The namespace %q has nothing to remove on %s.\n", name, s.Upstream)
	} else if !confirmed && !s.confirmRemoval(name, sandboxes, items, builds) {
		return errors.New("nothing was removed; --yes skips the question")
	}
	if len(sandboxes) > 0 {
		if err := sandbox.EndAll(s.Dir, name); err != nil {
			return err
		}
		fmt.Println("ended sandbox/" + strings.Join(sandboxes, "\nended sandbox/"))
		if items, err = space.Items(cmd.Context()); err != nil { // the gateway has removed theirs, if it runs
			return err
		}
	}
	var failures []error
	for _, item := range items {
		if err := space.Remove(cmd.Context(), item); err == nil {
			fmt.Printf("removed %s/%s\n", item.Kind, printable(item.Name))
		} else if engine.AsError(err).Status == http.StatusConflict && olderThan > 0 {
			fmt.Printf("kept %s/%s, which is in use\n", item.Kind, printable(item.Name))
		} else {
			failures = append(failures, fmt.Errorf("%s/%s: %w", item.Kind, item.Name, err))
		}
	}
	if olderThan == 0 && failures == nil {
		failures = append(failures, manager.Cgroups().Remove(cmd.Context(), name))
	}
	return errors.Join(append(failures, builds.remove(cmd.Context()))...)
}

// checkSpeltNamespace refuses a name that no file defines and that is close to one that a file does.
// Any other may be that of a namespace which was removed, and is cleaned a second time.
func (s *settings) checkSpeltNamespace(name string) error {
	snapshot, err := policy.Load(policy.Options{Dir: s.policyDir(), LookupUser: s.LookupUser})
	if err != nil || snapshot.Defines(name) {
		return nil //nolint:nilerr // Cleaning needs no policy.
	}
	var defined []string
	for _, namespace := range snapshot.Namespaces() {
		defined = append(defined, namespace.Name)
	}
	if nearest := suggest.Nearest(name, defined); nearest != "" {
		return fmt.Errorf("there is no namespace %q; did you mean %q?", name, nearest)
	}
	warnf("no file defines the namespace %q", name)
	return nil
}

func (s *settings) confirmRemoval(name string, sandboxes []string, items []namespace.Item, builds *buildData) bool {
	for _, live := range sandboxes {
		fmt.Fprintf(os.Stderr, "  sandbox/%s, whose job is stopped\n", live)
	}
	for _, item := range items {
		fmt.Fprintf(os.Stderr, "  %s/%s\n", item.Kind, printable(item.Name))
	}
	if !builds.empty() {
		fmt.Fprintf(os.Stderr, "  %s\n", builds)
	}
	return confirm(fmt.Sprintf("Remove these %d objects of the namespace %q from %s, with their data?", len(items), name, s.Upstream))
}

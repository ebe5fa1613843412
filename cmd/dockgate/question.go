//go:build !windows

package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/review"
)

// question is the operands and flags that can-i and who-can share.
type question struct {
	place
	output
	subresource string
}

func (q *question) addFlags(cmd *cobra.Command, otherwise string) {
	q.place.addFlags(cmd, otherwise)
	q.addFlag(cmd)
	cmd.Flags().StringVar(&q.subresource, "subresource", "", "such as exec or logs")
}

// parse reads VERB RESOURCE[/NAME] or VERB /URL. As in kubectl, unknown words only warn.
func (q *question) parse(args []string) (review.Query, error) {
	query := review.Query{Namespace: q.namespace, HostWide: q.hostWide}
	if len(args) != 2 || slices.Contains(args, "") {
		return query, usagef("give a verb and a resource, such as: get containers/web --subresource logs")
	}
	query.Verb = args[0]
	if strings.HasPrefix(args[1], "/") {
		query.Path = args[1]
	} else {
		query.Resource, query.Name, _ = strings.Cut(args[1], "/")
		query.Subresource = q.subresource
	}
	if query.Name != "" && q.subresource == "" && engine.Vocabulary()[args[1]] != nil {
		warnf("%q is taken as a name; for the subresource, write: %s --subresource %[1]s", query.Name, query.Resource)
	}
	if query.Resource == "hostpaths" && query.Name != "" && query.Name[0] != '/' {
		query.Name = "/" + query.Name
	}
	a := query.Attributes(authz.User{}, "")
	a.Name = cmp.Or(a.Name, query.Name) // to warn of one that is left out
	if err := errors.Join(policy.Vocabulary().Check(a), policy.CheckName(a)); err != nil {
		warnf("%v", err)
	}
	return query, nil
}

// loadPolicy reads the policy to answer query from, and warns of what may make the answer a surprise.
func (s *settings) loadPolicy(query review.Query) (*policy.Snapshot, error) {
	snapshot, err := policy.Load(policy.Options{Dir: s.policyDir(), LookupUser: s.LookupUser})
	if err != nil {
		return nil, err
	}
	if len(snapshot.Warnings) > 0 {
		warnf("part of the policy has no effect; 'dockgate policy check' says which")
	}
	if err := snapshot.CheckNamespace(query.Namespace); err != nil {
		warnf("%v", err)
	}
	return snapshot, nil
}

func warnIncomplete(reasons []string) {
	if len(reasons) > 0 {
		warnf("the list may be incomplete: %s", strings.Join(reasons, "; "))
	}
}

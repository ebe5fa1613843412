//go:build !windows

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/proxy/asplugin"
	"dockgate/proxy/namespace"
	"dockgate/tls"
)

func init() {
	var where place
	var group string
	cmd := &cobra.Command{
		Use:   "grant {USER | --group GROUP} VERB RESOURCE [NAME]",
		Short: "Add one rule to a user's or a group's policy file",
		Long: "Add one rule to a user's or a group's policy file. Without a NAME it covers every object.\n" +
			"Rules with the verb use, and rules on URLs, are always host-wide.",
		Example: `  dockgate grant ci update containers/restart web
  dockgate grant alice use hostpaths /srv/alice
  dockgate grant bob get containers/logs -n team-a
  dockgate grant --group system:authenticated use hostports 8000-8099
  dockgate grant prometheus get /debug/vars`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("group") {
				return cobra.RangeArgs(2, 3)(cmd, args)
			}
			return cobra.RangeArgs(3, 4)(cmd, args)
		},
		RunE: withSettings(func(cmd *cobra.Command, s *settings, args []string) error {
			if cmd.Flags().Changed("group") {
				return where.grant(s, rbac.KindGroup, append([]string{group}, args...))
			}
			return where.grant(s, rbac.KindUser, args)
		}),
	}
	cmd.Flags().StringVar(&group, "group", "", "grant to every member of this group; system:authenticated is everyone")
	where.addFlags(cmd, "where the user's requests act")
	rootCmd.AddCommand(cmd)
}

// grant takes the name of a user or group, as kind says, and then the rule.
func (p *place) grant(s *settings, kind string, args []string) error {
	a, err := grantOperands(args)
	if err != nil {
		return usageError{err}
	}
	subject := rbac.Ref{Kind: kind, Name: args[0]}
	if err := p.checkSubject(s, subject, a); err != nil {
		return err
	}
	if a.Resource == "sockets" && a.Name != "" { // whose names are users
		if err := s.checkUser(a.Name); err != nil {
			return err
		}
	}
	if err := policy.CheckName(a); err != nil {
		warnf("%v", err)
	}
	change, err := edit.Grant(s.policyDir(), subject, a, func(snapshot *policy.Snapshot) (string, error) {
		return p.of(s, snapshot, subject.Name)
	})
	if err != nil {
		return err
	}
	result := "can now"
	scope := "host-wide"
	if change.Result == edit.Unchanged {
		result = "could already"
	}
	a.Namespace = change.Namespace
	if a.Namespace != "" {
		scope = "in the namespace " + a.Namespace
		if !namespace.Offers(a) {
			warnf("%s concerns the whole host, so the rule has no effect in a namespace; "+
				"it takes a certificate and a grant with --host-wide", a.FullResource())
		}
	}
	fmt.Println(printable(fmt.Sprintf("%s %s %s, %s (%s).", args[0], result, strings.Join(args[1:], " "), scope, change.File)))
	if a.Root() {
		warnf("this grant amounts to root on the host; to take it back, delete its rule")
	}
	return nil
}

func (p *place) checkSubject(s *settings, subject rbac.Ref, a authz.Attributes) error {
	if subject.Kind == rbac.KindUser {
		return s.checkUser(subject.Name)
	}
	if a.Namespaced() && p.namespace == "" && !p.hostWide {
		return usagef("a group has no namespace of its own: add -n NAMESPACE or --host-wide")
	}
	return s.checkGroup(subject.Name)
}

func grantOperands(args []string) (a authz.Attributes, err error) {
	if slices.Contains(args, "") { // as from an unset shell variable, where no NAME would mean all
		return a, errors.New("an operand is empty")
	}
	a.User.Name = args[0]
	a.Verb = args[1]
	if len(args) > 3 {
		a.Name = args[3]
	}
	if strings.HasPrefix(args[2], "/") {
		a.Path = args[2]
	} else {
		a.Resource, a.Subresource, _ = strings.Cut(args[2], "/")
	}
	if a.Path != "" && a.Name != "" {
		return a, errors.New("a URL takes no name")
	}
	err = policy.Vocabulary().Check(a)
	if err == nil && (a.Verb == authz.Use || policy.Nameless(a)) {
		err = policy.CheckName(a)
	}
	return a, err
}

// of returns the namespace that the flags name, or else the one where user's requests act.
func (p *place) of(s *settings, snapshot *policy.Snapshot, user string) (string, error) {
	if p.namespace != "" || p.hostWide {
		return p.namespace, nil
	}
	if user == asplugin.Anonymous.User {
		return "", nil
	}
	records, err := s.claimsOf(user)
	if err != nil {
		return "", err
	}
	if len(records) == 0 {
		records = []tls.Record{{Claims: tls.Claims{User: user}}}
	}
	names := make([]string, len(records))
	for i, record := range records {
		own, err := snapshot.NamespaceFor(record.AsUser(), record.Namespace)
		if err != nil {
			return "", err
		}
		if own != nil {
			names[i] = own.Name
		}
	}
	if len(slices.Compact(names)) > 1 {
		return "", usagef("the certificates of %q act in different places: choose one with -n NAMESPACE or --host-wide", user)
	}
	return names[0], nil
}

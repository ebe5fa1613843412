//go:build !windows

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/tls"
)

type userAdd struct {
	role, namespace, out string
	hostWide             bool
	groups               []string
	ttl                  lifetime
}

func init() {
	o := userAdd{ttl: lifetime(tls.Year)}
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Issue a client bundle and bind the user to a role",
		Example: `  dockgate user add alice                        # role edit in the namespace alice
  dockgate user add bob --namespace team-a
  dockgate user add unix:dana                    # a local account, for DOCKGATE_SOCKET
  dockgate user add ci --role view --host-wide
  dockgate user add carol --role none --group ops --ttl 12h --out ./carol`,
		Args: oneName,
		RunE: withSettings(o.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.role, "role", "edit", "the role to bind, or none to issue only the certificate")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "the namespace to work in (default: a new one, named after the user)")
	flags.BoolVar(&o.hostWide, "host-wide", false, "see the daemon as it is, outside any namespace; needs --role")
	flags.StringArrayVar(&o.groups, "group", nil, "a group of the user (repeatable)")
	flags.Var(&o.ttl, "ttl", "how long the certificate lasts, such as 12h or 90d")
	flags.StringVar(&o.out, "out", "", "the folder for the bundle (default: users/NAME in the state folder)")
	userCmd.AddCommand(cmd)
}

func (o *userAdd) run(cmd *cobra.Command, s *settings, args []string) error {
	claims := tls.Claims{User: args[0], Groups: slices.Compact(slices.Sorted(slices.Values(o.groups))), Namespace: o.namespace}
	switch {
	case o.hostWide && o.namespace != "":
		return usagef("choose one of --namespace and --host-wide")
	case o.hostWide && !cmd.Flags().Changed("role"):
		return usagef("--host-wide needs an explicit --role, such as view: a host-wide role that can write reaches everyone's containers")
	case !o.hostWide && o.namespace == "" && o.role != edit.NoRole:
		claims.Namespace = authz.OwnNamespace(claims.User)
	}
	if isAccount(claims.User) {
		return o.addAccount(cmd, s, claims)
	}
	if err := s.requireCA(); err != nil {
		return err
	}
	if err := checkNotProviders(s, claims); err != nil {
		return err
	}
	request, err := s.request(claims, time.Duration(o.ttl), o.out)
	if err != nil {
		return err
	}
	ca := s.authority()
	return ca.Locked(func() error {
		if err := ca.Check(request); errors.Is(err, tls.ErrBundleExists) {
			return fmt.Errorf("%w: add --out DIR for a second one, or replace it with 'dockgate user renew %s'", err,
				shellescape.Quote(claims.User))
		} else if err != nil {
			return err
		}
		earlier, err := ca.RecordsOf(claims.User)
		if err != nil {
			return err
		}
		notes, err := o.addToPolicy(s, claims, earlier)
		if err != nil {
			return err
		}
		record, err := ca.Issue(request)
		if err != nil {
			return err
		}
		o.report(record, ca.BundleDir(record.User, record.Bundle), earlier, notes)
		return nil
	})
}

// checkNotProviders refuses a user or group for which only an OIDC provider can vouch.
// It lets a policy that does not load pass, as an administrator may need a bundle to mend it.
func checkNotProviders(s *settings, claims tls.Claims) error {
	names := slices.DeleteFunc(append([]string{claims.User}, claims.Groups...), func(name string) bool { return !strings.Contains(name, ":") })
	if len(names) == 0 {
		return nil
	}
	snapshot, _ := policy.Load(policy.Options{Dir: s.policyDir()})
	if snapshot == nil {
		return nil
	}
	for _, name := range names {
		if issuer := snapshot.Issuers.Owner(name); issuer != "" {
			return fmt.Errorf("%q belongs to the OIDC provider %s, so no bundle can have it: "+
				"choose another name, or give it a role with 'dockgate grant'", name, issuer)
		}
	}
	return nil
}

// addToPolicy binds the role, and returns what the administrator should know of the result.
func (o *userAdd) addToPolicy(s *settings, claims tls.Claims, earlier []tls.Record) (notes []string, err error) {
	if o.role == edit.NoRole && claims.Namespace == "" {
		return nil, nil
	}
	err = edit.AddUser(s.policyDir(), claims.User, o.role, claims.Namespace, func(before *policy.Snapshot) (err error) {
		if o.hostWide { // a namespace in the certificate would override any defaultFor
			if err := checkDefaultNamespace(before, claims, claims.AsUser()); err != nil {
				return err
			}
		}
		notes, err = o.checkNamespace(before, claims, earlier)
		if len(earlier) == 0 && slices.Contains(before.Subjects(rbac.KindUser), claims.User) {
			notes = append(notes, "The policy named this user already, and those rights count too: see 'dockgate can-i --list --as NAME'.")
		}
		return err
	})
	return notes, err
}

// checkNamespace refuses to join a namespace that nobody named: one that only has the user's name.
// Its notes say that a namespace is new, as a misspelt one would be.
func (o *userAdd) checkNamespace(before *policy.Snapshot, claims tls.Claims, earlier []tls.Record) (notes []string, err error) {
	name := claims.Namespace
	if name == "" {
		return nil, nil
	}
	hasCertificate := slices.ContainsFunc(earlier, func(r tls.Record) bool { return r.Current() && r.Namespace == name })
	if o.namespace == "" && before.Taken(name) && !hasCertificate && !before.HasJoined(claims.User, name) {
		return nil, fmt.Errorf("the namespace %q is in the policy already, and %q would share all that it holds: "+
			"choose another with --namespace NAME, or join it with --namespace %[1]s", name, claims.User)
	}
	if before.Defines(name) {
		return nil, nil
	}
	if o.namespace != "" {
		notes = append(notes, fmt.Sprintf("The namespace %s is new.", name))
	}
	if slices.ContainsFunc(earlier, func(r tls.Record) bool { return r.Namespace == name }) {
		notes = append(notes,
			fmt.Sprintf("What an earlier namespace %s left is this user's, unless you run: dockgate namespace clean %[1]s", name))
	}
	return notes, nil
}

// checkDefaultNamespace refuses a user whom a defaultFor would put elsewhere than was asked for.
func checkDefaultNamespace(snapshot *policy.Snapshot, claims tls.Claims, user authz.User) error {
	actual, err := snapshot.NamespaceFor(user, "")
	if err != nil || actual == nil || actual.Name == claims.Namespace {
		return err
	}
	if !snapshot.Defines(actual.Name) {
		return fmt.Errorf("the personalFor of the NamespaceTemplate %q puts %q in a namespace: leave out that group, or change the template",
			actual.Template, claims.User)
	}
	return fmt.Errorf("the defaultFor of the namespace %q puts %q there: add --namespace %[1]s, or remove that entry", actual.Name,
		claims.User)
}

func printLines(lines []string) {
	for _, line := range lines {
		fmt.Println(line)
	}
}

func (o *userAdd) access(namespace string) string {
	access := "role " + o.role
	if o.role == edit.NoRole {
		access = "no role"
	}
	if namespace != "" {
		access += " in the namespace " + namespace
	} else if o.role != edit.NoRole {
		access += ", host-wide"
	}
	return access
}

func (o *userAdd) report(record tls.Record, bundle string, earlier []tls.Record, notes []string) {
	fmt.Printf("Added %s with %s, until %s.\n", record.User, o.access(record.Namespace), formatTime(record.Expires))
	printLines(notes)
	if slices.ContainsFunc(earlier, func(r tls.Record) bool { return r.Revoked && r.Bundle == record.Bundle }) {
		fmt.Println("This bundle takes the place of a revoked one, whose certificate stays revoked.")
	}
	if len(earlier) > 0 {
		fmt.Println("The name has had a certificate before, and keeps any other rights that the policy gives it.")
	}
	fmt.Print(connectHelp(bundle))
}

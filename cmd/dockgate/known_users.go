//go:build !windows

package main

import (
	"cmp"
	"fmt"
	"os/user"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/internal/suggest"
	"dockgate/proxy/asplugin"
	"dockgate/tls"
)

// checkUser refuses a name under which nobody can call. One that could come from where the state
// folder does not see, such as another CA, gives a warning.
func (s *settings) checkUser(user string) error {
	if isAccount(user) {
		_, err := localAccount(user)
		return err
	}
	users := []string{asplugin.Anonymous.User, s.LookupUser}
	for _, pin := range s.pins {
		users = append(users, pin.User)
	}
	if slices.Contains(users, user) {
		return nil
	}
	own, err := s.authority().RecordsOf(user)
	if err != nil {
		return err
	}
	if len(own) == 0 {
		return s.checkUnrecordedUser(user, users)
	}
	if !slices.ContainsFunc(own, tls.Record.Current) {
		warnf("every certificate of %q has been revoked", user)
	}
	return nil
}

func (s *settings) checkUnrecordedUser(user string, others []string) error {
	records, err := s.authority().Records()
	if err != nil {
		return err
	}
	snapshot, err := policy.Load(policy.Options{Dir: s.policyDir(), LookupUser: s.LookupUser})
	if err != nil {
		return err
	}
	named := snapshot.Subjects(rbac.KindUser)
	groups := knownGroups(snapshot, records)
	advice := fmt.Sprintf("; add the user first: dockgate user add %s", shellescape.Quote(user))
	if nearest := suggest.Nearest(user, slices.DeleteFunc(slices.Concat(holders(records), named, others), equals(user))); nearest != "" {
		advice = fmt.Sprintf("; did you mean %q?", nearest)
	}
	group, prefixed := cutGroupPrefix(user)
	if prefixed || slices.Contains(groups, group) {
		advice = "; to give rights to the group: dockgate grant --group " + shellescape.Quote(group) + " ..."
	}
	fromElsewhere := s.TLSClientCA != "" || s.lastStartLost
	switch {
	case slices.Contains(named, user):
		if !fromElsewhere {
			warnf("the policy names %q, but the built-in CA has no certificate for that user%s", user, advice)
		}
	case fromElsewhere && !prefixed:
		warnf("%q is new to dockgate, and counts only if another CA issues that name%s", user, advice)
	default:
		return fmt.Errorf("there is no user %q%s", user, advice)
	}
	return nil
}

// checkGroup is checkUser for a group.
func (s *settings) checkGroup(group string) error {
	records, err := s.authority().Records()
	if err != nil {
		return err
	}
	snapshot, err := policy.Load(policy.Options{Dir: s.policyDir(), LookupUser: s.LookupUser})
	if err != nil {
		return err
	}
	groups := knownGroups(snapshot, records)
	if slices.Contains(groups, group) {
		return nil
	}
	if name, local := strings.CutPrefix(group, tls.LocalPrefix); local {
		_, err := user.LookupGroup(name)
		return err
	}
	if s.TLSClientCA != "" || s.lastStartLost {
		warnf("the group %q is new to dockgate, and counts only if another CA issues it%s", group, suggest.Hint(group, groups))
		return nil
	}
	return fmt.Errorf("no user is in the group %q%s", group, cmp.Or(suggest.Hint(group, groups), "; add one first, with user add --group"))
}

func knownGroups(snapshot *policy.Snapshot, records []tls.Record) []string {
	groups := append(snapshot.Subjects(rbac.KindGroup), authz.Masters, authz.Authenticated)
	for _, record := range records {
		groups = append(groups, record.Groups...)
	}
	return groups
}

func equals(want string) func(string) bool { return func(got string) bool { return got == want } }

// cutGroupPrefix reads the ways in which other tools mark a name as a group's.
func cutGroupPrefix(name string) (group string, found bool) {
	for _, prefix := range []string{"group:", "group/", "group=", "groups/", "%", "@"} {
		if len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
			return name[len(prefix):], true
		}
	}
	return name, false
}

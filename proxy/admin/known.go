package admin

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
	"dockgate/proxy/authn"
	"dockgate/proxy/login"
	"dockgate/tls"
)

// checkUser refuses a name under which nobody can call. One that could come from where the state
// folder does not see, such as another CA, gives a warning.
func (m *Members) checkUser(snapshot *policy.Snapshot, name string, out *report) error {
	if isAccount(name) {
		if _, err := authn.Account(name); err != nil {
			return fmt.Errorf("names that start with %q are those of local accounts: %w", tls.LocalPrefix, err)
		}
		return nil
	}
	if snapshot.Issuers.Owner(name) != "" {
		return snapshot.Issuers.CheckSpelling(name)
	}
	if slices.Contains(m.Uncertified, name) {
		return nil
	}
	own, err := m.CA.RecordsOf(name)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(own, tls.Record.Current) {
		return nil
	}
	switch {
	case slices.ContainsFunc(m.invitations().List(), func(i *login.Invitation) bool { return i.User == name }):
		return nil
	case len(own) == 0:
		return m.checkUnrecordedUser(snapshot, name, out)
	}
	out.warn("every certificate of %q has been revoked", name)
	return nil
}

// knownUsers lists the names that the records, the policy or the settings have.
func (m *Members) knownUsers(snapshot *policy.Snapshot, records []tls.Record) []string {
	names := slices.Concat(snapshot.Subjects(rbac.KindUser), m.Uncertified)
	for _, r := range records {
		names = append(names, r.User)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (m *Members) checkUnrecordedUser(snapshot *policy.Snapshot, name string, out *report) error {
	records, err := m.CA.Records()
	if err != nil {
		return err
	}
	advice := fmt.Sprintf("; add the user first: dockgate user add %s", shellescape.Quote(name))
	if prefix, _ := snapshot.Issuers.Prefixes(); prefix != "" {
		advice = fmt.Sprintf("; someone who logs in by OIDC is named %q. Otherwise%s", prefix+name, strings.TrimPrefix(advice, ";"))
	}
	others := slices.DeleteFunc(m.knownUsers(snapshot, records), func(other string) bool { return other == name })
	if nearest := login.NearestUser(name, others); nearest != "" {
		advice = fmt.Sprintf("; did you mean %q?", nearest)
	}
	group, prefixed := cutGroupPrefix(name)
	if prefixed || slices.Contains(knownGroups(snapshot, records), group) {
		advice = "; to give rights to the group: dockgate grant --group " + shellescape.Quote(group) + " ..."
	}
	switch {
	case slices.Contains(snapshot.Subjects(rbac.KindUser), name):
		if !m.OtherCA {
			out.warn("the policy names %q, but the built-in CA has no certificate for that user%s", name, advice)
		}
	case m.OtherCA && !prefixed:
		out.warn("%q is new to dockgate, and counts only if another CA issues that name%s", name, advice)
	default:
		return fmt.Errorf("there is no user %q%s", name, advice)
	}
	return nil
}

// checkGroup is checkUser for a group.
func (m *Members) checkGroup(snapshot *policy.Snapshot, group string, out *report) error {
	records, err := m.CA.Records()
	if err != nil {
		return err
	}
	pending := m.invitations().List()
	groups := knownGroups(snapshot, records)
	for _, i := range pending {
		groups = append(groups, i.Groups...)
	}
	name, local := strings.CutPrefix(group, tls.LocalPrefix)
	switch {
	case slices.Contains(groups, group):
	case snapshot.Issuers.Owner(group) != "":
		return snapshot.Issuers.CheckSpelling(group)
	case local:
		_, err = user.LookupGroup(name)
	case m.OtherCA:
		out.warn("the group %q is new to dockgate, and counts only if another CA issues it%s", group, suggest.Hint(group, groups))
	default:
		err = fmt.Errorf("no user is in the group %q%s", group, cmp.Or(suggest.Hint(group, groups), "; add one first, with user add --group"))
		if _, prefix := snapshot.Issuers.Prefixes(); prefix != "" {
			err = fmt.Errorf("%w; the OIDC provider's group is named %q", err, prefix+group)
		}
	}
	return err
}

func knownGroups(snapshot *policy.Snapshot, records []tls.Record) []string {
	groups := append(snapshot.Subjects(rbac.KindGroup), authz.Masters, authz.Authenticated)
	for _, record := range records {
		groups = append(groups, record.Groups...)
	}
	return groups
}

// cutGroupPrefix reads the ways in which other tools mark a name as a group's.
func cutGroupPrefix(name string) (group string, found bool) {
	for _, prefix := range []string{"group:", "group/", "group=", "groups/", "%", "@"} {
		if len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
			return name[len(prefix):], true
		}
	}
	return name, false
}

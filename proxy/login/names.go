package login

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/suggest"
	"dockgate/tls"
)

// This file has the rules by which an invitation never yields another person's name.

// namesUser reports whether a binding, a namespace, a template or an ABAC rule names the user.
func namesUser(snapshot *policy.Snapshot, user string) bool {
	for _, link := range snapshot.Chain {
		lister, ok := link.Authorizer.(interface{ Subjects(string) []authz.User })
		if ok && slices.ContainsFunc(lister.Subjects(""), func(subject authz.User) bool { return subject.Name == user }) {
			return true
		}
	}
	return slices.Contains(snapshot.Subjects(rbac.KindUser), user) || len(snapshot.NamespacesOf(authz.User{Name: user})) > 0
}

// isMember reports whether the policy puts the user in the invitation's namespace already. They then
// get no role by default, which could be more than was meant for them.
func (i *Invitation) isMember(snapshot *policy.Snapshot) bool {
	return snapshot.IsIn(byThemselves(i.AsUser()), i.Namespace)
}

// history is what is known of a name.
type history struct {
	// active says that somebody may be calling by it, and issued that it has had a certificate.
	active, issued bool
	// used says that it is not free for a team lead to hand out.
	used bool
}

func (v Invitations) historyOf(snapshot *policy.Snapshot, user string) (h history, err error) {
	records, err := v.CA.RecordsOf(user)
	if err != nil {
		return h, err
	}
	cutoff, err := v.CA.Cutoff(user)
	named := namesUser(snapshot, user)
	h.issued = len(records) > 0
	h.active = slices.ContainsFunc(records, tls.Record.Current) || fromProvider(snapshot, user) || named && !h.issued
	h.used = h.active || h.issued || named || !cutoff.IsZero()
	return h, err
}

// decideForLead finds the user who exists, or else gives the invitation a name of the team's that nobody has had.
func (v Invitations) decideForLead(snapshot *policy.Snapshot, i *Invitation) (exists bool, err error) {
	if err := i.checkNamespace(snapshot); err != nil {
		return false, err
	}
	if err := v.checkRoom(snapshot, i.Namespace); err != nil {
		return false, err
	}
	// The team's own member comes first, so that nobody elsewhere can take over the short name.
	typed, own := i.User, TeamName(i.Namespace, i.User)
	for _, user := range []string{own, typed} {
		if h, err := v.historyOf(snapshot, user); err != nil || h.active {
			i.User = user
			return true, err
		}
	}
	if strings.Count(own, "/") > 1 {
		return false, badOrder("there is no user %q, and a new one's name cannot hold a slash", typed)
	}
	if strings.HasSuffix(own, "/") {
		return false, badOrder("give a name after %q", own)
	}
	i.User = own
	if err := v.checkFree(snapshot, i); err != nil {
		return false, err
	}
	return false, v.checkPending(i)
}

// checkNamespace keeps a team lead from making a namespace, which is what a binding in a personal one would do.
func (i *Invitation) checkNamespace(snapshot *policy.Snapshot) error {
	if i.By.Administrator || snapshot.Defines(i.Namespace) {
		return nil
	}
	return badOrder("%q is a personal namespace or does not exist, so it takes no members: an administrator can make one for a team", i.Namespace)
}

// checkRoom keeps a team lead from filling the state folder.
func (v Invitations) checkRoom(snapshot *policy.Snapshot, namespace string) error {
	bindings := 0
	for _, b := range snapshot.Bindings() {
		if b.Namespace == namespace {
			bindings++
		}
	}
	names, err := v.CA.CountRecords(func(user string) bool { return strings.HasPrefix(user, TeamName(namespace, "")) })
	if err == nil && max(bindings, names) >= maxTeam {
		return engine.Errorf(http.StatusForbidden, "forbidden: the namespace %q is at the limit of %d bindings, or of as many "+
			"logins from its leads: an administrator can invite more", namespace, maxTeam)
	}
	return err
}

// checkPending lets a team lead replace only an invitation of their own.
func (v Invitations) checkPending(i *Invitation) error {
	open := 0
	for _, other := range v.List() {
		if other.User == i.User && other.By.User != i.By.User {
			return conflict("someone else has invited %q: choose another name", i.User)
		}
		if other.Namespace == i.Namespace && other.User != i.User {
			open++
		}
	}
	if open >= maxPending {
		return engine.Errorf(http.StatusTooManyRequests, "the namespace %q is at the limit of %d open invitations: "+
			"withdraw some with 'dockgate invite --withdraw NAME'", i.Namespace, maxPending)
	}
	return nil
}

// inTeam returns the known user whom a team lead has invited under a name, or nothing.
func inTeam(name string, known []string) string {
	if i := slices.IndexFunc(known, func(other string) bool { return strings.HasSuffix(other, "/"+name) }); i >= 0 {
		return known[i]
	}
	return ""
}

// NearestUser returns the known user who may be meant by a name that nobody has, or nothing.
func NearestUser(name string, known []string) string {
	return cmp.Or(inTeam(name, known), suggest.Nearest(name, known))
}

// inherit gives another login of a person what only their latest certificate says, unless the
// order says otherwise: their groups, and a place that no binding of theirs names.
func (v Invitations) inherit(ctx context.Context, snapshot *policy.Snapshot, o Order, i *Invitation) error {
	records, err := v.CA.RecordsOf(i.User)
	if err != nil {
		return err
	}
	if len(records) == 0 {
		if meant := inTeam(i.User, snapshot.Subjects(rbac.KindUser)); meant != "" {
			return badOrder("%q has had no certificate; did you mean %q? For a new person, leave --again out", i.User, meant)
		}
		return nil
	}
	last := records[len(records)-1]
	if len(o.Groups) == 0 { // the group that is above the policy is only ever given by name
		i.Groups = slices.DeleteFunc(last.Groups, func(group string) bool { return group == authz.Masters })
	}
	if last.Login == nil || len(last.Login.Fixed) == 0 || i.Namespace != "" || i.HostWide || i.Role != "" {
		return nil
	}
	place := last.Login.Fixed[0]
	stays := !last.Revoked
	if !stays && place == "" { // only the policy shows that they were not removed too
		stays, err = worksHostWide(ctx, snapshot, i.AsUser())
	}
	if stays {
		i.Namespace = place
		i.HostWide = place == ""
		i.Role = edit.NoRole
	}
	return err
}

// decideForAdministrator also chooses the place, where the administrator has named none. What the
// policy gives a name that never had a certificate is meant for the person who is now invited.
func (v Invitations) decideForAdministrator(snapshot *policy.Snapshot, i *Invitation) (exists bool, err error) {
	h, err := v.historyOf(snapshot, i.User)
	if err != nil {
		return false, err
	}
	placed := i.Namespace != "" || i.HostWide
	switch provided := fromProvider(snapshot, i.User); {
	case provided && (i.Again || !placed):
		return false, conflict("%q is an OIDC provider's name, and needs no invitation: send the line that 'dockgate invite --oidc' prints", i.User)
	case provided || h.issued && h.active && placed && !i.Again:
		return true, nil
	case !placed && (i.Role == "" || i.Role == edit.NoRole) && hasPlace(snapshot, i.AsUser()):
		if _, err := openPlaces(snapshot, i.AsUser(), snapshot.NamespacesOf(i.AsUser())); err != nil {
			return false, conflict("%v", err)
		}
		i.Role = edit.NoRole
	case !placed && i.Role == edit.NoRole:
		return false, badOrder("the policy has no namespace for %q: add --namespace or --host-wide, or give a role", i.User)
	case !placed:
		i.Namespace = authz.OwnNamespace(i.User)
		i.Own = true
	case i.Role == "" && i.isMember(snapshot):
		i.Role = edit.NoRole // they keep the one that they have
	}
	if i.HostWide {
		if usual, err := snapshot.NamespaceFor(i.AsUser(), ""); err != nil || usual != nil {
			return false, conflict("a defaultFor or personalFor puts %q in a namespace, so they cannot work host-wide", i.User)
		}
	}
	if _, err := snapshot.NamespaceFor(i.AsUser(), i.Namespace); err != nil && i.Namespace != "" && i.Role == edit.NoRole {
		return false, badOrder("there is no namespace %q: give a --role, and it will be made", i.Namespace)
	}
	return false, v.checkFree(snapshot, i)
}

// checkFree refuses a name or an own namespace that is another's. It is asked when the invitation
// is made, and again when it is used.
func (v Invitations) checkFree(snapshot *policy.Snapshot, i *Invitation) error {
	h, err := v.historyOf(snapshot, i.User)
	switch {
	case err != nil:
		return err
	case fromProvider(snapshot, i.User) || slices.ContainsFunc(i.Groups, func(g string) bool { return fromProvider(snapshot, g) }):
		return conflict("the name or a group of %q is an OIDC provider's", i.User)
	case h.used && !i.By.Administrator:
		return conflict("the name %q has been used: choose another, or for the same person ask an administrator for 'dockgate invite --again'",
			i.User)
	case h.issued && !i.Again:
		return conflict("%q has had a certificate: choose another name, or add --again if this is the same person, "+
			"who then has all the rights of that name. To change their role, use 'dockgate grant'", i.User)
	case i.Own && snapshot.Taken(i.Namespace) && !snapshot.HasJoined(i.User, i.Namespace):
		return conflict("the namespace %q is in the policy already, and %q would share all that it holds: "+
			"choose another with --namespace NAME, or join it with --namespace %[1]s", i.Namespace, i.User)
	}
	return nil
}

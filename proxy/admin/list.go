package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/proxy/admin/wire"
	"dockgate/tls"
)

// ExpiryNotice is how long before its end a certificate is pointed out.
const ExpiryNotice = 30 * 24 * time.Hour

// ExpiresSoon gives less notice for a certificate that was issued for a short time, and none for a
// login, which renews itself.
func ExpiresSoon(r tls.Record) bool {
	return r.Login == nil && time.Until(r.Expires) < min(ExpiryNotice, r.Expires.Sub(r.Issued)/3)
}

func certificateStatus(r tls.Record) string {
	switch left := time.Until(r.Expires); {
	case r.Revoked:
		return "revoked"
	case r.Damage != nil:
		return "damaged"
	case r.Login != nil && time.Now().Before(r.Login.Ends):
		return "logged in"
	case left < 0:
		return "expired"
	case r.Renewed:
		return "renewed"
	case ExpiresSoon(r):
		return "expires in " + strings.ToLower(units.HumanDuration(left))
	}
	return "valid"
}

// seat is a user or group in one place.
type seat struct {
	subject   rbac.Ref
	namespace string
}

// roster holds the roles that bindings give each seat.
type roster map[seat][]string

func rosterOf(snapshot *policy.Snapshot) roster {
	seats := roster{}
	for _, b := range snapshot.Bindings() {
		for _, subject := range b.Subjects {
			subject.APIGroup = ""
			if b.Namespace == "" && subject.Kind == rbac.KindGroup && subject.Name == authz.Authenticated {
				continue // what everyone has
			}
			role := b.RoleRef.Name
			if role == edit.GrantsRole(subject) {
				role = "(grants)"
			}
			seats[seat{subject, b.Namespace}] = append(seats[seat{subject, b.Namespace}], role)
		}
	}
	return seats
}

// rolesOf lists a user's roles in a place, those of their groups too.
func (r roster) rolesOf(user authz.User, namespace string) (roles []string) {
	places := []string{namespace}
	if namespace == authz.PersonalNamespace(user.Name) {
		places = append(places, rbac.Personal)
	}
	for _, place := range places {
		roles = append(roles, r[seat{userRef(user.Name), place}]...)
		for _, group := range user.Groups {
			roles = append(roles, r[seat{rbac.Ref{Kind: rbac.KindGroup, Name: group}, place}]...)
		}
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

// groupsIn returns those of the groups that have a role in the namespace.
func (r roster) groupsIn(namespace string, groups []string) []string {
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		return r[seat{rbac.Ref{Kind: rbac.KindGroup, Name: group}, namespace}] == nil
	})
}

// list has a row for each certificate and invitation, and one for each seat that has neither.
func (m *Members) list(ctx context.Context, call *Call) (*wire.Members, error) {
	if call.Local && !m.CA.Exists() {
		return nil, fmt.Errorf("%s holds no CA: run 'dockgate init', or set DOCKGATE_DIR to the gateway's state folder", m.CA.Dir)
	}
	list := &wire.Members{Rows: []wire.Member{}}
	snapshot, err := call.Policy()
	loads := err == nil
	if !loads {
		list.Warnings = append(list.Warnings, "no roles are shown, as the policy does not load: see 'dockgate policy check'")
		snapshot = &policy.Snapshot{}
	}
	records, err := m.CA.Records()
	if err != nil {
		return nil, err
	}
	seats := rosterOf(snapshot)
	unlisted := maps.Clone(seats)
	for _, r := range records {
		if r.Damage != nil && !r.Revoked && !call.Confined {
			list.Warnings = append(list.Warnings, r.Damage.Error())
		}
		counts := r.Current() || time.Now().Before(r.Expires)
		if !counts && call.Query.Get("all") != "true" || call.Confined && !r.Current() {
			continue
		}
		places := placesOf(snapshot, r)
		if r.Login != nil && r.Current() && loads { // its record is behind the policy until its next renewal
			places = slices.DeleteFunc(slices.Clone(places), func(place string) bool { return place != "" })
			places = slices.Concat(places, r.Login.Fixed, snapshot.NamespacesOf(r.AsUser()))
			if places = slices.Compact(slices.Sorted(slices.Values(places))); len(places) == 0 && !call.Confined {
				list.Rows = append(list.Rows, wire.Member{User: r.User, Groups: r.Groups, Serial: r.Serial, Issued: r.Issued, Expires: r.Expires,
					Status: "in no namespace"})
			}
		}
		for _, place := range places {
			row := wire.Member{
				User: r.User, Groups: r.Groups, Namespace: place, Roles: seats.rolesOf(r.AsUser(), place),
				Serial: r.Serial, Issued: r.Issued, Expires: r.Expires, Bundle: r.Bundle, Replaces: r.Replaces, Status: certificateStatus(r),
			}
			list.Rows = append(list.Rows, row)
			delete(unlisted, seat{userRef(r.User), place})
		}
	}
	for s, roles := range unlisted {
		if s.namespace != rbac.Personal {
			list.Rows = append(list.Rows, m.uncertifiedRow(snapshot, s, roles))
		}
	}
	if call.Ask(ctx, authz.Attributes{Verb: "list", Resource: "invitations"}).Allowed() {
		pending := m.invitations().List()
		for _, i := range pending {
			list.Rows = append(list.Rows, wire.Member{
				User: i.User, Groups: i.Groups, Namespace: i.Namespace, Roles: []string{i.Role}, Expires: i.Expires, Status: "invited",
			})
		}
	}
	list.Rows = shownTo(call, list.Rows, seats)
	return list, nil
}

func (m *Members) uncertifiedRow(snapshot *policy.Snapshot, s seat, roles []string) wire.Member {
	row := wire.Member{User: s.subject.Name, Namespace: s.namespace, Roles: slices.Compact(slices.Sorted(slices.Values(roles)))}
	switch {
	case s.subject.Kind == rbac.KindGroup:
		row.User, row.Groups, row.Status = "", []string{s.subject.Name}, "group"
	case isAccount(row.User):
		row.Status = "local account"
	case snapshot.Issuers.Owner(row.User) != "":
		row.Status = "not logged in"
	default:
		row.Status = "no certificate"
	}
	return row
}

// shownTo sorts the rows of the place where the call acts. A team lead sees only the groups that count there.
func shownTo(call *Call, rows []wire.Member, seats roster) []wire.Member {
	if call.Namespace != "" || call.Query.Get("hostWide") == "true" {
		rows = slices.DeleteFunc(rows, func(row wire.Member) bool { return row.Namespace != call.Namespace })
	}
	for i := 0; call.Confined && i < len(rows); i++ {
		rows[i].Bundle = ""
		rows[i].Groups = seats.groupsIn(call.Namespace, rows[i].Groups)
	}
	slices.SortFunc(rows, func(a, b wire.Member) int {
		return cmp.Or(cmp.Compare(a.User, b.User), a.Issued.Compare(b.Issued), cmp.Compare(a.Namespace, b.Namespace),
			slices.Compare(a.Groups, b.Groups))
	})
	return rows
}

package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/login/wire"
	"dockgate/tls"
)

// byThemselves is the user without what every caller has.
func byThemselves(user authz.User) authz.User {
	user.Groups = slices.DeleteFunc(slices.Clone(user.Groups), func(group string) bool { return group == authz.Authenticated })
	return user
}

// hasPlace reports whether the policy has a namespace for the user, and not only one that is open to all.
func hasPlace(snapshot *policy.Snapshot, user authz.User) bool {
	usual, _ := snapshot.NamespaceFor(user, "") // a user with several is among those below
	return usual != nil || len(snapshot.NamespacesOf(byThemselves(user))) > 0
}

// worksHostWide reports whether the user has been given work outside any namespace. A binding for
// every caller does not count: it relies on certificates to keep each in their own.
func worksHostWide(ctx context.Context, snapshot *policy.Snapshot, user authz.User) (works bool, failure error) {
	checker := &authz.Checker{User: byThemselves(user), Authorizer: snapshot.Chain}
	for _, right := range []engine.Right{"list containers", "create containers", "list images", engine.ListMembers} {
		answer := checker.Ask(ctx, attributesOf(right, ""))
		if answer.Allowed() {
			return true, nil
		}
		if answer.Err != nil {
			failure = answer.Refusal()
		}
	}
	return false, failure
}

func attributesOf(right engine.Right, name string) authz.Attributes {
	a := authz.Attributes{Name: name}
	a.Verb, a.Resource, a.Subresource = right.Split()
	return a
}

// ErrLeft is the cause when [Service.CheckPlace] refuses.
var ErrLeft = errors.New("the login's certificate is for a place that its user has left")

// CheckPlace refuses a login's certificate for a place that a renewal would no longer give. Without
// this, a ClusterRoleBinding would keep the user at work there until it expired. s may be nil.
func (s *Service) CheckPlace(ctx context.Context, snapshot *policy.Snapshot, id *tls.Identity) error {
	user := authz.User{Name: id.User, Groups: id.Groups}
	if s == nil || !id.IsLogin || snapshot.IsIn(user, id.Namespace) {
		return nil
	}
	record, err := s.Invitations.CA.FindLogin(id.User, id.Serial)
	if err == nil && slices.Contains(record.Login.Fixed, id.Namespace) {
		return nil
	}
	left := fmt.Sprintf("is no longer in the namespace %q", id.Namespace)
	if id.Namespace == "" {
		if works, err := worksHostWide(ctx, snapshot, user); works || err != nil {
			return err
		}
		left = "no longer works host-wide"
	}
	return &engine.Error{Status: http.StatusForbidden, Cause: ErrLeft,
		Message: fmt.Sprintf("forbidden: User %q %s: 'dockgate login' gets the Docker contexts that they have now", id.User, left)}
}

// openPlaces returns those of the places where the user's requests would act. If that leaves none
// because one is missing or closed, the error says so.
func openPlaces(snapshot *policy.Snapshot, user authz.User, places []string) (open []string, shut error) {
	for _, name := range places {
		if found, err := snapshot.NamespaceFor(user, name); err != nil {
			shut = err
		} else if name != "" || found == nil {
			open = append(open, name)
		}
	}
	if len(open) > 0 {
		return open, nil
	}
	return nil, shut
}

// placesOf lists the namespaces for which a login gets a certificate now. The empty name is
// host-wide. The first is the usual one, which stays so while the user is in it.
//
// Any team lead can bind any user, and would see all that the user then does there. So among
// several places that only the user's own bindings give, the choice is undecided, and is the user's.
func placesOf(ctx context.Context, snapshot *policy.Snapshot, r *tls.Record) (places []string, undecided bool, err error) {
	user := r.AsUser()
	places = slices.Concat(r.Login.Fixed, snapshot.NamespacesOf(user))
	if r.Login.ByToken {
		if works, _ := worksHostWide(ctx, snapshot, user); works { // an authorizer's failure must not cost the other places
			places = append(places, "")
		}
	}
	if places, err = openPlaces(snapshot, user, places); err != nil {
		return nil, false, engine.Errorf(http.StatusForbidden, "forbidden: %v", err)
	}
	if len(places) == 0 {
		return nil, false, engine.Errorf(http.StatusForbidden, "forbidden: User %q is in no namespace: "+
			"a team lead or an administrator can add them with 'dockgate invite'", r.User)
	}
	last := r.Login.Namespaces[:min(len(r.Login.Namespaces), 1)] // or, at the start, the invitation's
	assigned := slices.Clone(r.Login.Fixed)
	if usual, _ := snapshot.NamespaceFor(user, ""); usual != nil {
		assigned = append(assigned, usual.Name)
	}
	assigned = append(assigned, snapshot.NamespacesOf(authz.User{Groups: r.Groups})...)
	own := snapshot.NamespacesOf(byThemselves(user))
	first := slices.Concat(last, assigned, own, places)
	slices.SortFunc(places, func(a, b string) int { return slices.Index(first, a) - slices.Index(first, b) })
	places = slices.Compact(places)

	invited := r.Expires.IsZero() && slices.Contains(last, places[0])
	isRival := func(name string) bool { return name == "" || slices.Contains(own, name) }
	undecided = !invited && !slices.Contains(assigned, places[0]) && slices.ContainsFunc(places[1:], isRival)
	return places[:min(len(places), wire.MaxCertificates)], undecided, nil
}

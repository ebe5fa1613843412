package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/reload"
	"dockgate/proxy/admin/wire"
	"dockgate/proxy/login"
	"dockgate/tls"
)

// moving is one change of team.
type moving struct {
	*Members
	wire.Move
	report
	call    *Call
	subject rbac.Ref
	records []tls.Record // all of the user's
}

func (m *Members) move(ctx context.Context, call *Call) (*wire.Report, error) {
	if call.Confined || call.Namespace != "" {
		return nil, engine.Errorf(http.StatusForbidden, "forbidden: a move changes two namespaces, so it takes an administrator "+
			"of the whole host; as a team lead, User %q can use 'dockgate user remove' and 'dockgate invite'", call.User.Name)
	}
	v := &moving{Members: m, call: call, subject: userRef(call.Name)}
	if err := call.Decode(&v.Move); err != nil {
		return nil, err
	}
	if err := authz.CheckNamespaceName(v.To); err != nil {
		return nil, badRequest("%v", err)
	}
	defer func() { call.Namespace = "" }() // the audit event names both namespaces, so it is not for either's lead
	defer reload.AwaitRefresh()
	return &v.Report, m.CA.Locked(func() error { return v.run(ctx) })
}

// run changes the policy first, in one step. If a bundle then fails, running it again with --from finishes it.
func (v *moving) run(ctx context.Context) error {
	call := v.call
	snapshot, err := call.Policy()
	if err != nil {
		return err
	}
	if v.records, err = v.CA.RecordsOf(call.Name); err != nil {
		return err
	}
	if err := v.checkUser(snapshot, call.Name, &v.report); err != nil {
		return err
	}
	if err := v.settle(snapshot); err != nil {
		return err
	}
	bundles, err := v.newBundles()
	if err != nil {
		return err
	}
	if err := call.moveTo(ctx, v.From, engine.DeleteMembers); err != nil {
		return err
	}
	if err := call.moveTo(ctx, v.To, engine.UpdateMembers); err != nil {
		return err
	}
	after, err := edit.Apply(v.PolicyDir, false, func(e *edit.Editor) error { return v.editPolicy(ctx, e) })
	if err != nil {
		return err
	}
	call.Annotate(wire.ChangeKey, fmt.Sprintf("moved %s from %s to %s, with the role %s", call.Name, v.From, v.To, v.Role))
	v.say("Moved %s from the namespace %s to %s, with the role %s.", call.Name, v.From, v.To, v.Role)
	v.say("What they made in %s stays there.", v.From)
	for _, held := range rolesHeld(after, holder(call.Name, v.records), v.From) {
		v.warn("in the namespace %s, %s still has %s", v.From, call.Name, held)
	}
	if slices.ContainsFunc(v.records, func(r tls.Record) bool { return r.Login != nil && !r.Revoked }) {
		v.say("Their login gets the new Docker context at its next renewal, or at once by 'dockgate login'.")
	}
	_, err = v.invitations().WithdrawIf(func(i *login.Invitation) bool { return i.User == call.Name && i.Namespace == v.From })
	return errors.Join(err, v.CA.Unfix(call.Name, v.From), v.replaceBundles(bundles))
}

// settle fills in the namespace that the user leaves and the role, where there is only one to choose.
func (v *moving) settle(snapshot *policy.Snapshot) error {
	places := snapshot.DefaultsOf(v.subject.Name)
	for _, b := range snapshot.Bindings() {
		if slices.ContainsFunc(b.Subjects, v.subject.Is) {
			places = append(places, b.Namespace)
		}
	}
	for _, r := range v.records {
		if r.Current() && r.Login == nil {
			places = append(places, r.Namespace)
		} else if r.Current() {
			places = append(places, r.Login.Fixed...)
		}
	}
	slices.Sort(places)
	places = slices.DeleteFunc(slices.Compact(places), func(name string) bool { return name == "" || name == rbac.Personal || name == v.To })
	switch {
	case len(places) == 0:
		return fmt.Errorf("%q has no other namespace to leave, but by a group; to give them a role: dockgate grant %s --role edit -n %s",
			v.subject.Name, shellescape.Quote(v.subject.Name), v.To)
	case v.From == "" && len(places) == 1:
		v.From = places[0]
	case !slices.Contains(places, v.From):
		return badRequest("choose the namespace that %q leaves, with --from: %s", v.subject.Name, strings.Join(places, ", "))
	}
	if v.Role != "" {
		return nil
	}
	var roles []string
	for _, place := range []string{v.To, v.From} { // one that they have in the new team stays
		for _, b := range bindingsOf(snapshot, v.subject, place) {
			if b.RoleRef.Name != edit.GrantsRole(v.subject) {
				roles = append(roles, b.RoleRef.Name)
			}
		}
		if len(roles) > 0 {
			break
		}
	}
	// To lead one team is no reason to lead another.
	if roles = slices.Compact(roles); len(roles) != 1 || !slices.Contains([]string{"view", "edit"}, roles[0]) {
		return badRequest("choose the role with --role, such as edit; %q has: %s", v.subject.Name, cmp.Or(strings.Join(roles, ", "), "none"))
	}
	v.Role = roles[0]
	return nil
}

func (v *moving) editPolicy(ctx context.Context, e *edit.Editor) error {
	if _, err := bindRole(ctx, e, v.call, v.subject, v.Role, &v.report); err != nil {
		return err
	}
	if slices.Contains(e.DefaultsOf(v.subject.Name), v.From) {
		if err := e.SetDefault(v.subject, v.To); err != nil {
			return err
		}
	}
	left, err := e.Unbind(v.subject, func(b *rbac.Binding) bool { return b.Namespace == v.From })
	if slices.ContainsFunc(left, func(b policy.Object) bool { return b.Name == edit.GrantsRole(v.subject) }) {
		v.warn("their single grants in the namespace %s are gone", v.From)
	}
	return err
}

// newBundles plans a successor for each bundle that names the old namespace. It ends when the old one would.
func (v *moving) newBundles() (requests []tls.Request, err error) {
	for _, old := range v.records {
		if !old.Current() || old.Login != nil || old.Namespace != v.From || time.Until(old.Expires) < time.Minute {
			continue
		}
		claims := old.Claims
		claims.Namespace = v.To
		request, err := v.Request(claims, time.Until(old.Expires), v.CA.BundleDir(old.User, old.Bundle))
		request.Replaces = old.Serial
		if err == nil {
			err = v.CA.Check(request)
		}
		if err != nil {
			return nil, fmt.Errorf("nothing was changed, as the bundle %s cannot be replaced: %w", old.Serial, err)
		}
		requests = append(requests, request)
	}
	return requests, nil
}

func (v *moving) replaceBundles(requests []tls.Request) error {
	for _, request := range requests {
		if _, err := v.CA.Issue(request); err != nil {
			return fmt.Errorf("the policy is changed, but the bundle is not; run the same command on the gateway's machine: %w", err)
		}
		v.say("A bundle names its namespace, so they need the new one in %s. The old one no longer works.", request.Bundle)
	}
	for _, old := range v.records {
		if !old.Revoked && old.Login == nil && old.Namespace == v.From {
			if err := v.CA.Revoke(old); err != nil {
				return err
			}
		}
	}
	return nil
}

package admin

import (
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
	"dockgate/proxy/workload"
	"dockgate/tls"
)

// removal takes a user out of one namespace, or with none off the whole host. Running it again
// finishes what a crash or a failure has left.
type removal struct {
	*Members
	wire.Removal
	call    *Call
	records []tls.Record // all of the user's
	user    authz.User
	// places are the namespaces that the user leaves, and after is the policy without the user.
	places []string
	after  *policy.Snapshot
	// revoked are the certificates that go.
	revoked []tls.Record
	// confined says that the defaultFor and personalFor entries of the user stay.
	confined bool
}

func (r *removal) goes(format string, args ...any) {
	r.Goes = append(r.Goes, fmt.Sprintf(format, args...))
}

func (r *removal) stays(format string, args ...any) {
	r.Stays = append(r.Stays, fmt.Sprintf(format, args...))
}

func (m *Members) previewRemoval(ctx context.Context, call *Call) (*wire.Removal, error) {
	r, err := m.planRemoval(ctx, call)
	if err != nil {
		return nil, err
	}
	return &r.Removal, nil
}

func (m *Members) remove(ctx context.Context, call *Call) (answer *wire.Removal, err error) {
	defer reload.AwaitRefresh()
	err = m.CA.Locked(func() error {
		r, err := m.planRemoval(ctx, call)
		if err != nil {
			return err
		}
		call.Annotate(wire.ChangeKey, fmt.Sprintf("removed %s, %s", r.User, inPlace(r.Namespace)))
		answer = &r.Removal
		return r.carryOut()
	})
	return answer, err
}

// planRemoval changes nothing.
func (m *Members) planRemoval(ctx context.Context, call *Call) (r *removal, err error) {
	if call.Name == "" {
		return nil, badRequest("name the user")
	}
	if call.Namespace != "" {
		if err := m.findMember(ctx, call, engine.DeleteMembers); err != nil {
			return nil, err
		}
	}
	r = &removal{Members: m, call: call, Removal: wire.Removal{User: call.Name, Namespace: call.Namespace}}
	if r.records, err = m.CA.RecordsOf(r.User); err != nil {
		return nil, err
	}
	r.user = holder(r.User, r.records)
	if r.user.In(authz.Masters) && !call.User.In(authz.Masters) && r.Namespace == "" {
		return nil, engine.Errorf(http.StatusForbidden, "forbidden: only a member of %s can remove another", authz.Masters)
	}
	if r.after, err = edit.Apply(m.PolicyDir, true, r.editPolicy); err != nil {
		return nil, fmt.Errorf("%w\nTo shut the user out meanwhile: dockgate user revoke %s", err, shellescape.Quote(r.User))
	}
	if err := r.planCredentials(ctx); err != nil {
		return nil, err
	}
	if err := r.checkKnown(); err != nil {
		return nil, err
	}
	r.noteWhatStays(ctx)
	return r, r.noteInvited()
}

func (r *removal) editPolicy(e *edit.Editor) error {
	subject := userRef(r.User)
	within := func(namespace string) bool { return r.Namespace == "" || namespace == r.Namespace }
	bindings, err := e.Unbind(subject, func(b *rbac.Binding) bool { return within(b.Namespace) })
	if err != nil {
		return err
	}
	for _, b := range bindings {
		what := "the role " + b.Binding.RoleRef.Name
		if b.Binding.RoleRef.Name == edit.GrantsRole(subject) {
			what = "their single grants"
		}
		r.goes("%s, %s%s", what, inPlace(b.Namespace), r.call.inFile(b.File))
		r.places = append(r.places, b.Namespace)
	}
	r.confined = r.call.Confined || r.wouldStray(e.Snapshot)
	if !r.confined {
		err = r.dropPlaces(e, within)
	}
	personal := authz.PersonalNamespace(r.User)
	open := r.confined && e.IsIn(authz.User{Name: r.User}, personal)
	if err != nil || r.Namespace != "" || !open && e.CheckNamespace(personal) != nil { // it was never used
		return err
	}
	r.goes("the way into their personal namespace %s, which is closed to any later holder of the name", personal)
	r.places = append(r.places, personal)
	return e.Close(personal)
}

// wouldStray reports whether the user could work host-wide once no defaultFor or personalFor named
// them. That must not follow from a removal.
func (r *removal) wouldStray(snapshot *policy.Snapshot) bool {
	user, issuer := r.user, snapshot.Issuers.Owner(r.User)
	switch {
	case r.Namespace != "" && r.OtherCA:
		return true
	case r.Namespace == "" && !isAccount(r.User) && !r.OtherCA && issuer == "": // the revocation leaves them no way in
		return false
	case r.Namespace == "":
		user.Name = "" // their own bindings go
	}
	// Another CA or a provider can put them in groups of which the records know nothing.
	user.Groups = slices.Concat(user.Groups, slices.DeleteFunc(snapshot.Subjects(rbac.KindGroup), func(group string) bool {
		if issuer != "" {
			return snapshot.Issuers.Owner(group) != issuer
		}
		return !r.OtherCA || isAccount(r.User) || strings.HasPrefix(group, "system:")
	}))
	return len(rolesHeld(snapshot, user, "")) > 0
}

// dropPlaces takes the user out of the chosen namespaces' defaultFor, and when they leave the host out of each personalFor.
func (r *removal) dropPlaces(e *edit.Editor, within func(namespace string) bool) error {
	subject := userRef(r.User)
	defaults, err := e.DropDefaults(subject, within)
	for _, d := range defaults {
		r.goes("their entry in the defaultFor of the namespace %s%s", d.Name, r.call.inFile(d.File))
		r.places = append(r.places, d.Name)
	}
	if err != nil || r.Namespace != "" {
		return err
	}
	templates, err := e.DropPersonal(subject)
	for _, d := range templates {
		r.goes("their entry in the personalFor of the template %s%s", d.Name, r.call.inFile(d.File))
	}
	return err
}

// ends reports whether a certificate goes. One that leads to other places too stays, and loses this one.
func (r *removal) ends(record tls.Record) bool {
	if r.Namespace == "" || record.Login == nil {
		return r.Namespace == "" || record.Namespace == r.Namespace
	}
	elsewhere := func(place string) bool { return place != r.Namespace }
	places := slices.Concat(record.Login.Namespaces, r.after.NamespacesOf(record.AsUser()))
	return slices.Contains(record.Login.Namespaces, r.Namespace) && !slices.ContainsFunc(places, elsewhere)
}

// withdraws picks the invitations for the user, and those that they made.
func (r *removal) withdraws(i *login.Invitation) bool {
	return (i.User == r.User || i.By.User == r.User) && (r.Namespace == "" || i.Namespace == r.Namespace)
}

func (r *removal) planCredentials(ctx context.Context) error {
	for _, record := range r.records {
		if record.Revoked || !r.ends(record) {
			continue
		}
		r.revoked = append(r.revoked, record)
		r.places = append(r.places, placesOf(r.after, record)...)
		if record.Login != nil {
			r.goes("the login %s", record.Serial)
		} else if record.Current() || time.Now().Before(record.Expires) {
			r.goes("the certificate %s", record.Serial)
		}
	}
	pending := r.invitations().List()
	for _, i := range pending {
		if !r.withdraws(i) {
			continue
		}
		if err := r.call.Require(ctx, engine.DeleteInvitations, i.User); err != nil && i.User == r.User {
			return err
		}
		r.goes("the invitation for %s, made by %s", i.User, i.By.User)
	}
	if r.Namespace != "" {
		return nil
	}
	sockets, err := workload.SocketsOf(r.SocketRecords, r.User)
	if len(sockets) > 0 {
		r.goes("the Docker sockets of their containers: %d", len(sockets))
	}
	return err
}

// checkKnown refuses what is more likely a mistake, as the person who was meant would keep their access.
func (r *removal) checkKnown() error {
	if len(r.Goes) > 0 || len(r.records) > 0 || r.Namespace != "" || r.after.Issuers.Owner(r.User) != "" ||
		len(r.after.DefaultsOf(r.User)) > 0 {
		return nil
	}
	all, err := r.CA.Records()
	if err != nil {
		return err
	}
	var hint string
	if nearest := login.NearestUser(r.User, r.knownUsers(r.after, all)); nearest != "" && nearest != r.User {
		hint = fmt.Sprintf("; did you mean %q?", nearest)
	}
	return engine.Errorf(http.StatusNotFound, "no certificate, invitation or policy file names the user %q%s", r.User, hint)
}

// carryOut ends the credentials first, and goes on after a failure, so that no more access survives than must.
func (r *removal) carryOut() error {
	var failures []error
	if r.Namespace == "" {
		failures = append(failures, workload.EndSockets(r.SocketRecords, r.User)) // before a revocation has them read again
		if !isAccount(r.User) && r.CA.Exists() && !strings.HasPrefix(r.User, "system:") {
			failures = append(failures, r.CA.RevokeUser(r.User))
		}
	}
	for _, record := range r.revoked {
		failures = append(failures, r.CA.Revoke(record))
	}
	if r.Namespace != "" {
		failures = append(failures, r.CA.Unfix(r.User, r.Namespace))
	}
	_, err := r.invitations().WithdrawIf(r.withdraws)
	failures = append(failures, err)
	planned := r.Goes
	_, err = edit.Apply(r.PolicyDir, false, r.editPolicy)
	r.Goes = planned
	if err := errors.Join(append(failures, err)...); err != nil {
		return fmt.Errorf("only a part of the removal was done; put this right, and run it again: %w", err)
	}
	return nil
}

func (r *removal) noteWhatStays(ctx context.Context) {
	if issuer := r.after.Issuers.Owner(r.User); issuer != "" {
		r.stays("their account at %s: the provider decides whether they can log in again, and with which groups", issuer)
	}
	if r.User == r.call.User.Name {
		r.goes("your own access")
	}
	if r.Namespace != "" {
		r.noteWhatStaysInNamespace(ctx)
		return
	}
	switch {
	case isAccount(r.User):
		r.stays("the account on the host, with what the policy gives its groups")
	case slices.Contains(r.Uncertified, r.User):
		r.stays("the setting that names them, such as DOCKGATE_PINNED")
	case r.OtherCA:
		r.stays("any certificate from another CA, with what the policy gives its groups, until DOCKGATE_TLS_CRL lists it")
	}
	for _, namespace := range r.after.DefaultsOf(r.User) {
		r.stays("their entry in the defaultFor of the namespace %s, without which a group's ClusterRoleBinding would let them act "+
			"host-wide. It may still give them ACCESS THERE: end their account or certificate, and then delete the entry", namespace)
	}
	r.noteOtherAuthorizers()
	slices.Sort(r.places)
	for _, place := range slices.Compact(r.places) {
		shared := slices.ContainsFunc(r.after.Bindings(), func(b rbac.Binding) bool { return b.Namespace == place && len(b.Subjects) > 0 })
		switch {
		case place == "":
			r.stays("whatever they made host-wide, running containers too")
		case shared:
			r.stays("whatever they made in the namespace %s, which has other members", place)
		default:
			r.stays("the namespace %s with all its data, running containers too; to delete that: dockgate namespace clean %[1]s", place)
		}
	}
}

func (r *removal) noteWhatStaysInNamespace(ctx context.Context) {
	r.stays("whatever they made in the namespace %s, running containers too", r.Namespace)
	if slices.Contains(r.after.DefaultsOf(r.User), r.Namespace) {
		r.stays("their entry in the namespace's defaultFor, which gives no right and keeps them from acting host-wide")
	}
	// A certificate that names the namespace is gone. Others may still lead there.
	kept := slices.ContainsFunc(r.records, func(record tls.Record) bool {
		return !record.Revoked && !r.ends(record) && (record.Login != nil || slices.Contains(placesOf(r.after, record), r.Namespace))
	})
	if !kept && len(r.records) > 0 && r.after.Issuers.Owner(r.User) == "" && !r.OtherCA {
		return
	}
	held := rolesHeld(r.after, r.user, r.Namespace)
	for _, h := range held {
		r.stays("THEIR ACCESS, through %s; an administrator can take that away", h)
	}
	checker := &authz.Checker{User: r.user, Namespace: r.Namespace, Authorizer: r.after.Chain}
	if answer := checker.Ask(ctx, authz.Attributes{Verb: "list", Resource: "containers"}); answer.Allowed() && len(held) == 0 {
		r.stays("THEIR ACCESS (%s); an administrator can take that away", answer.Reason)
	}
}

// noteOtherAuthorizers points to rules that no command edits, such as the lines of an ABAC file.
func (r *removal) noteOtherAuthorizers() {
	for _, link := range r.after.Chain {
		lister, ok := link.Authorizer.(interface{ Subjects(string) []authz.User })
		if ok && slices.ContainsFunc(lister.Subjects(""), func(u authz.User) bool { return u.Name == r.User }) {
			r.stays("the rules that name them in the authorizer %q, which a later holder of the name would get: delete those yourself", link.Name)
		}
	}
}

// noteInvited names those whom the user has invited, as the user may hold the key of any of them.
func (r *removal) noteInvited() error {
	records, err := r.CA.Records()
	var names []string
	for _, record := range records {
		if record.Login != nil && record.Login.InvitedBy == r.User && !record.Revoked && record.User != r.User &&
			(r.Namespace == "" || slices.Contains(record.Login.Namespaces, r.Namespace)) {
			names = append(names, record.User)
		}
	}
	if len(names) > 0 {
		r.stays("the logins of those whom they invited, so check that each is somebody else: %s", strings.Join(slices.Compact(names), ", "))
	}
	return err
}

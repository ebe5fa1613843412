package login

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/suggest"
	"dockgate/proxy/login/wire"
	"dockgate/tls"
)

const (
	defaultRole = "edit"
	// defaultTTL and maxTTL are how long an invitation can be used.
	defaultTTL, maxTTL = 3 * 24 * time.Hour, 30 * 24 * time.Hour
	// maxPending bounds the invitations that team leads have open in one namespace.
	maxPending = 100
	// maxTeam bounds the bindings that they can bring a namespace to, and the names that they ever
	// hand out there. Each is a file that stays, and that every change of the policy or login lists.
	maxTeam = 1000
)

// Order is a [wire.Order] from a caller who holds "create invitations" in its namespace.
type Order struct {
	wire.Order
	Name, Namespace string
	HostWide        bool
	// Caller asks. Confined says that they act in a namespace, and Local that they run the command on the state folder.
	Caller          *tls.Identity
	Confined, Local bool
	Policy          *policy.Snapshot
	// Address is the gateway's host:port.
	Address string
	// Lookups reads the daemon's settings. An administrator's order needs none.
	Lookups *daemon.Client
}

func badOrder(format string, args ...any) error {
	return engine.Errorf(http.StatusBadRequest, format, args...)
}

func conflict(format string, args ...any) error {
	return engine.Errorf(http.StatusConflict, format, args...)
}

// TeamName is the name of someone whom a team lead has invited. No bundle can have it, so what the
// policy gives to a plain name, now or later, never reaches a person for whom only a lead vouches.
func TeamName(namespace, name string) string {
	return namespace + "/" + strings.TrimPrefix(name, namespace+"/")
}

// Invite makes an invitation. For a user who exists it only binds the role, and yields no credential.
func (v Invitations) Invite(ctx context.Context, o Order) (i *Invitation, outcome wire.Outcome, err error) {
	i, err = v.draft(ctx, o)
	if err != nil {
		return nil, outcome, err
	}
	err = v.CA.Locked(func() error {
		// The files may have changed while this waited for the lock.
		folder, err := policy.Compile(v.PolicyDir, policy.ReadFolder(v.PolicyDir))
		if err != nil {
			return err
		}
		if i.Again {
			if err := v.inherit(ctx, folder.Snapshot, o, i); err != nil {
				return err
			}
		}
		decide := v.decideForLead
		if i.By.Administrator {
			decide = v.decideForAdministrator
		}
		exists, err := decide(folder.Snapshot, i)
		if err != nil {
			return err
		}
		if exists {
			outcome, err = v.admit(ctx, o, i)
		} else {
			outcome, err = v.issue(ctx, o, i, folder.Snapshot)
		}
		return err
	})
	return i, outcome, err
}

// draft checks all that does not depend on who has the name.
func (v Invitations) draft(ctx context.Context, o Order) (i *Invitation, err error) {
	o.Groups = slices.DeleteFunc(slices.Clone(o.Groups), func(group string) bool { return o.Again && group == "" })
	i = &Invitation{
		Claims: tls.Claims{User: o.Name, Groups: slices.Compact(slices.Sorted(slices.Values(o.Groups))), Namespace: o.Namespace},
		Role:   o.Role, HostWide: o.HostWide, Again: o.Again, Expires: time.Now().Add(cmp.Or(o.TTL, defaultTTL)).UTC(),
		By: Inviter{User: o.Caller.User, Groups: o.Caller.Groups, Serial: o.Caller.Serial, Local: o.Local, Name: o.Name},
	}
	for _, certificate := range o.Caller.Chain {
		i.By.Certificates = append(i.By.Certificates, certificate.Raw...)
	}
	i.By.Administrator = !o.Confined && holdsEverything(ctx, i.By.checker(o.Policy, ""))
	switch {
	case o.TTL < 0 || o.TTL > maxTTL:
		return nil, badOrder("an invitation lasts at most %d days", maxTTL/(24*time.Hour))
	case o.HostWide && o.Role == "":
		return nil, badOrder("--host-wide needs an explicit --role, such as view: a host-wide role that can write reaches everyone's containers")
	case !i.By.Administrator && (o.Namespace == "" || o.Again || len(o.Groups) > 0 || o.Role == edit.NoRole):
		return nil, engine.Errorf(http.StatusForbidden, "forbidden: User %q can invite only to a role in a namespace: --host-wide, --group, "+
			"--again and --role none give rights that the policy sets elsewhere, so they take an administrator of the whole host", i.By.User)
	case slices.Contains(i.Groups, authz.Masters) && !slices.Contains(i.By.Groups, authz.Masters):
		return nil, engine.Errorf(http.StatusForbidden, "forbidden: only a member of %s can invite to that group", authz.Masters)
	}
	for _, group := range i.Groups {
		if fromProvider(o.Policy, group) {
			return nil, badOrder("the group %q is an OIDC provider's, which alone says who is in it", group)
		}
	}
	if err := v.CA.CheckLogin(i.Claims); err != nil {
		return nil, badOrder("%v", err)
	}
	i.By.Cutoff, err = v.CA.Cutoff(i.By.User)
	return i, err
}

func (by Inviter) checker(snapshot *policy.Snapshot, namespace string) *authz.Checker {
	return &authz.Checker{User: authz.User{Name: by.User, Groups: by.Groups}, Namespace: namespace, Authorizer: snapshot.Chain}
}

func holdsEverything(ctx context.Context, hostWide *authz.Checker) bool {
	all := []string{"*"}
	return policy.MayGrant(ctx, hostWide, []rbac.Rule{{Verbs: all, Resources: all}, {Verbs: all, NonResourceURLs: all}}) == nil
}

// mayBind refuses a role that does not exist, or that holds a right which the inviter lacks.
func (i *Invitation) mayBind(ctx context.Context, snapshot *policy.Snapshot) error {
	if i.Role == edit.NoRole {
		return nil
	}
	return snapshot.MayBind(ctx, i.By.checker(snapshot, i.Namespace), i.Role)
}

// admit binds a user who exists. To change the role of one who is a member takes the right that "grant" does.
func (v Invitations) admit(ctx context.Context, o Order, i *Invitation) (outcome wire.Outcome, err error) {
	if i.Role == edit.NoRole || len(i.Groups) > 0 {
		return outcome, conflict("%q exists, and can only be given a role: leave out --group and --role none", i.User)
	}
	chosen := i.Role != ""
	i.Role = cmp.Or(i.Role, defaultRole)
	if err := i.mayBind(ctx, o.Policy); err != nil {
		return outcome, err
	}
	outcome.Notes = []string{
		fmt.Sprintf("%s exists, so there is no line to send. They now have %s.", i.User, i.access()),
		"A login gets the Docker context within an hour, or at once by 'dockgate login'. A bundle stays in its own namespace.",
	}
	if !i.By.Administrator && !strings.Contains(i.User, "/") {
		outcome.Notes = append(outcome.Notes, fmt.Sprintf("If you meant someone else, remove this user again, and invite %s.",
			TeamName(i.Namespace, i.User)))
	}
	return outcome, edit.AddUser(v.PolicyDir, i.User, i.Role, i.Namespace, func(files *policy.Snapshot) error {
		if err := i.checkNamespace(files); err != nil || !i.isMember(files) {
			return err
		}
		if !chosen {
			return conflict("%q is in the namespace %q already: --role gives them another role, "+
				"and an administrator's 'dockgate invite --again' another login", i.User, i.Namespace)
		}
		return i.By.checker(o.Policy, i.Namespace).Ask(ctx, attributesOf(engine.UpdateMembers, i.User)).Refusal()
	})
}

// issue stores the invitation, in the place of any earlier one for the name.
func (v Invitations) issue(ctx context.Context, o Order, i *Invitation, files *policy.Snapshot) (outcome wire.Outcome, err error) {
	i.Role = cmp.Or(i.Role, defaultRole)
	if err := i.mayBind(ctx, o.Policy); err != nil {
		return outcome, err
	}
	if !i.By.Administrator {
		if err := host.RequireForInvitation(ctx, i.By.checker(o.Policy, i.Namespace), o.Lookups); err != nil {
			return outcome, err
		}
	}
	if err := v.CA.CheckLogin(i.Claims); err != nil {
		return outcome, badOrder("%v", err)
	}
	ca, err := v.CA.Certificate()
	if err != nil {
		return outcome, err
	}
	if i.Cutoff, err = v.CA.Cutoff(i.User); err != nil {
		return outcome, err
	}
	replaced, err := v.Withdraw(i.User, "")
	if err != nil {
		return outcome, err
	}
	secret := strings.ToLower(rand.Text()[:26])
	i.Hash = hashOf(secret)
	outcome.Command = wire.Command(o.Address, wire.Fingerprint(ca), secret)
	outcome.Notes = i.notes(files, replaced > 0)
	return outcome, v.save(i)
}

func (i *Invitation) notes(snapshot *policy.Snapshot, replaces bool) []string {
	notes := []string{fmt.Sprintf("Invited %s, with %s. Send them this line in private. It works once, until %s.",
		i.User, i.access(), i.Expires.Format("2006-01-02 15:04 MST"))}
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	_, undefined := snapshot.NamespaceFor(i.AsUser(), i.Namespace)
	note(replaces, "The earlier invitation for this name no longer works.")
	if i.Namespace != "" && !i.Own && undefined != nil {
		var defined []string
		for _, namespace := range snapshot.Namespaces() {
			defined = append(defined, namespace.Name)
		}
		notes = append(notes, "The namespace "+i.Namespace+" is new"+didYouMean(i.Namespace, defined))
	}
	note(i.Role != edit.NoRole && namesUser(snapshot, i.User), "The policy names this user already, and those rights count too.")
	note(fromProvider(snapshot, i.By.User), "It works only while your own login is renewed, so not once this machine has been off for long.")
	note(i.Again, "Their other logins and bundles keep working: see 'dockgate user list'.")
	note(i.Again, "This login has the groups: "+cmp.Or(strings.Join(i.Groups, ", "), "none")+".")
	known := append(snapshot.Subjects(rbac.KindGroup), authz.Masters)
	for _, group := range i.Groups {
		note(!slices.Contains(known, group), fmt.Sprintf("No binding or template names the group %q%s", group, didYouMean(group, known)))
	}
	return notes
}

// Summary says what the invitation gives, for the audit log.
func (i *Invitation) Summary() string {
	text := "invited " + i.User + " with " + i.access()
	if len(i.Groups) > 0 {
		text += ", and the groups " + strings.Join(i.Groups, ",")
	}
	return text
}

// didYouMean ends a sentence about a name that may be misspelt.
func didYouMean(name string, known []string) string {
	if nearest := suggest.Nearest(name, known); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return "."
}

func (i *Invitation) access() string {
	role := "the role " + i.Role
	if i.Role == edit.NoRole {
		role = "what the policy gives them"
	}
	switch {
	case i.Namespace != "":
		return role + " in the namespace " + i.Namespace
	case i.HostWide:
		return role + ", host-wide"
	}
	return role
}

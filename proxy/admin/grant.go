package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/proxy/admin/wire"
	"dockgate/proxy/namespace"
	"dockgate/tls"
)

// Limits on the single rights that a team lead gives one member, so that they cannot bloat the policy.
const (
	maxSingleRights = 100
	maxRightBytes   = 300
)

// granting is one call that gives or takes a role or a right.
type granting struct {
	*Members
	wire.Grant
	report
	call     *Call
	snapshot *policy.Snapshot // as the call found it
	subject  rbac.Ref
	right    authz.Attributes // unless it is about a role
}

func (m *Members) grant(ctx context.Context, call *Call) (_ *wire.Report, err error) {
	g := &granting{Members: m, call: call, subject: userRef(call.Name)}
	if err := call.Decode(&g.Grant); err != nil {
		return nil, err
	}
	if err := g.parse(); err != nil {
		return nil, badRequest("%v", err)
	}
	defer func() { call.Annotate(wire.ChangeKey, g.command()) }() // with the name that was found
	if g.snapshot, err = call.Policy(); err != nil {
		return nil, err
	}
	if call.Confined {
		err = g.checkForLead(ctx)
	} else {
		err = g.checkForAdministrator(ctx)
	}
	if err != nil {
		return nil, err
	}
	g.right.Namespace = call.Namespace
	switch {
	case g.Role != "" && g.Remove:
		err = g.takeRole()
	case g.Role != "":
		err = g.giveRole(ctx)
	case g.Remove:
		err = g.takeRight(ctx)
	default:
		err = g.giveRight(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &g.Report, nil
}

// command spells the order for the audit log.
func (g *granting) command() string {
	words := []string{"grant"}
	if g.Remove {
		words = append(words, "--remove")
	}
	if g.Default {
		words = append(words, "--default")
	}
	if g.Group {
		words = append(words, "--group")
	}
	words = append(words, g.subject.Name)
	if g.Role != "" {
		words = append(words, "--role", g.Role)
	}
	return shellescape.QuoteCommand(append(words, g.Right...))
}

func (g *granting) parse() error {
	if g.Group {
		g.subject.Kind = rbac.KindGroup
	}
	switch words := g.Right; {
	case g.subject.Name == "" || slices.Contains(words, ""): // as from an unset shell variable, where no NAME would mean all
		return errors.New("an operand is empty")
	case g.Role != "" && len(words) == 0:
		return nil
	case g.Role != "" || len(words) < 2 || len(words) > 3:
		return errors.New("give either a role, or a verb and a resource")
	case g.Default:
		return errors.New("--default goes with --role")
	}
	a := &g.right
	a.Verb = g.Right[0]
	a.Name = strings.Join(g.Right[2:], "")
	if strings.HasPrefix(g.Right[1], "/") {
		a.Path = g.Right[1]
	} else {
		a.Resource, a.Subresource, _ = strings.Cut(g.Right[1], "/")
	}
	if a.Path != "" && a.Name != "" {
		return errors.New("a URL takes no name")
	}
	if err := policy.Vocabulary().Check(*a); err != nil || g.Remove {
		return err
	}
	err := policy.CheckName(*a)
	if err != nil && a.Verb != authz.Use && !policy.Nameless(*a) {
		g.warn("%v", err)
		return nil
	}
	return err
}

// staysInPlace reports whether the grant belongs to a namespace, as all but privileges and URLs can.
func (g *granting) staysInPlace() bool { return g.Role != "" || g.right.Namespaced() }

// checkForLead keeps a lead to those whom the namespace has already. Others come by invitation, so
// that no binding waits for a name that is yet to be issued.
func (g *granting) checkForLead(ctx context.Context) error {
	call := g.call
	if !g.staysInPlace() || g.Default {
		return engine.Errorf(http.StatusForbidden, "forbidden: User %q administers only the namespace %q, and privileges, URLs "+
			"and --default concern the whole host: ask an administrator", call.User.Name, call.Namespace)
	}
	if !g.Group {
		err := g.findMember(ctx, call, engine.UpdateMembers)
		g.subject.Name = call.Name
		return err
	}
	if len(bindingsOf(g.snapshot, g.subject, call.Namespace)) == 0 {
		return engine.Errorf(http.StatusNotFound, "the namespace %q has no group %q: an administrator can add it", call.Namespace, call.Name)
	}
	return nil
}

// checkForAdministrator refuses a subject that nobody can be, and settles where the grant counts.
func (g *granting) checkForAdministrator(ctx context.Context) (err error) {
	call := g.call
	place, chosen := call.Namespace, call.Namespace != "" || call.Query.Get("hostWide") == "true"
	if g.Group && g.staysInPlace() && !chosen {
		return badRequest("a group has no namespace of its own: add -n NAMESPACE or --host-wide")
	}
	switch {
	case g.Remove: // whoever the policy names can be taken out
	case g.Group:
		err = g.checkGroup(g.snapshot, g.subject.Name, &g.report)
	default:
		err = g.checkUser(g.snapshot, g.subject.Name, &g.report)
	}
	if err == nil && !g.Remove && g.right.Resource == "sockets" && g.right.Name != "" { // whose names are users
		err = g.checkUser(g.snapshot, g.right.Name, &g.report)
	}
	if !g.staysInPlace() {
		place = ""
	} else if err == nil && !chosen {
		place, err = g.usualPlace()
	}
	switch {
	case err != nil:
		return err
	case g.Role != "" && !g.Remove && place == "" && !chosen:
		return badRequest("%q has no namespace: add -n NAMESPACE, or --host-wide for a role that reaches everyone's containers", call.Name)
	case g.Default && place == "":
		return badRequest("--default takes a namespace")
	case g.Default: // which draws the subject's requests away from wherever they go now
		err = call.moveTo(ctx, "", engine.UpdateMembers)
	}
	if err != nil {
		return err
	}
	return call.moveTo(ctx, place, engine.UpdateMembers)
}

// usualPlace is where the user's requests act.
func (g *granting) usualPlace() (string, error) {
	records, err := g.CA.Current(g.subject.Name)
	if err != nil {
		return "", err
	}
	if len(records) == 0 {
		records = []tls.Record{{Claims: tls.Claims{User: g.subject.Name, Groups: holder(g.subject.Name, nil).Groups}}}
	}
	var places []string
	for _, r := range records {
		if _, err := g.snapshot.NamespaceFor(r.AsUser(), r.Namespace); err != nil {
			return "", err
		}
		places = append(places, placesOf(g.snapshot, r)...)
	}
	if places = slices.Compact(places); len(places) > 1 {
		return "", badRequest("the certificates of %q act in different places: choose one with -n NAMESPACE or --host-wide", g.subject.Name)
	}
	return places[0], nil
}

func (g *granting) giveRight(ctx context.Context) error {
	call := g.call
	var change edit.Change
	_, err := edit.Apply(g.PolicyDir, false, func(e *edit.Editor) (err error) {
		held := e.SingleRights(g.subject, call.Namespace)
		if call.Confined && (len(held) >= maxSingleRights || len(g.right.Name) > maxRightBytes) {
			return badRequest("a team lead gives one member at most %d single rights, with names of up to %d bytes: give a role instead",
				maxSingleRights, maxRightBytes)
		}
		gained := []rbac.Rule{rbac.RuleFor(g.right)}
		isOwn := func(b rbac.Binding) bool { return b.RoleRef.Name == edit.GrantsRole(g.subject) }
		if !slices.ContainsFunc(bindingsOf(e.Snapshot, g.subject, call.Namespace), isOwn) {
			gained = append(gained, held...) // the new binding brings them back
		}
		if err := policy.MayGrant(ctx, call.Checker, gained); err != nil {
			return err
		}
		change, err = e.AddRight(g.subject, g.right)
		return err
	})
	if err != nil {
		return err
	}
	result := "can now"
	if change.Result == edit.Unchanged {
		result = "could already"
	}
	g.say("%s %s %s, %s%s.", g.subject.Name, result, strings.Join(g.Right, " "), inPlace(call.Namespace), call.inFile(change.File))
	if call.Namespace != "" && !namespace.Offers(g.right) {
		g.warn("%s concerns the whole host, so the rule has no effect in a namespace; "+
			"it takes a certificate and a grant with --host-wide", g.right.FullResource())
	}
	if g.right.Root() {
		g.warn("this grant amounts to root on the host; to take it back, run the same command with --remove")
	}
	return nil
}

func (g *granting) takeRight(ctx context.Context) error {
	call := g.call
	var file string
	after, err := edit.Apply(g.PolicyDir, false, func(e *edit.Editor) (err error) {
		file, err = e.RemoveRight(g.subject, g.right)
		return err
	})
	if err != nil {
		return err
	}
	asker, err := g.asker()
	if err != nil {
		return err
	}
	right := strings.Join(g.Right, " ") + ", " + inPlace(call.Namespace)
	still := host.Ask(ctx, &authz.Checker{User: asker, Namespace: call.Namespace, Authorizer: after.Chain}, g.right)
	switch {
	case file == "" && still.Allowed():
		return engine.Errorf(http.StatusNotFound, "%s can %s, but by no grant of just that: %s\n"+
			"Take away that wider grant, or with --role that role.", g.subject.Name, right, still.Reason)
	case file == "":
		return engine.Errorf(http.StatusNotFound, "%s has no grant to %s", g.subject.Name, right)
	case still.Allowed():
		g.warn("%s still has that right: %s", g.subject.Name, still.Reason)
	}
	g.say("Took from %s the grant to %s%s.", g.subject.Name, right, call.inFile(file))
	if g.right.Verb == authz.Use {
		g.say("Containers that are running keep what they were given until they are removed.")
	}
	return nil
}

// asker is a caller who is the subject, or is in it.
func (g *granting) asker() (authz.User, error) {
	if g.Group {
		return tls.Claims{Groups: []string{g.subject.Name}}.AsUser(), nil
	}
	records, err := g.CA.RecordsOf(g.subject.Name)
	return holder(g.subject.Name, records), err
}

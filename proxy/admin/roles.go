package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/tls"
)

// bindRole gives the subject a role where the call acts, if the caller holds all of it. An administrator
// also defines the namespace, if no file does.
func bindRole(ctx context.Context, e *edit.Editor, call *Call, subject rbac.Ref, role string, out *report) (edit.Change, error) {
	if _, err := e.FindRole(call.Namespace, role); err != nil && !call.Confined { // which suggests another
		return edit.Change{}, err
	}
	if err := e.MayBind(ctx, call.Checker, role); err != nil {
		return edit.Change{}, err
	}
	if call.Namespace != "" && !call.Confined {
		if e.CheckNamespace(call.Namespace) != nil && call.Namespace != authz.PersonalNamespace(subject.Name) {
			out.warn("the namespace %s is new", call.Namespace)
		}
		if err := e.Define(call.Namespace); err != nil {
			return edit.Change{}, err
		}
	}
	return e.BindRole(subject, role, call.Namespace)
}

func (g *granting) giveRole(ctx context.Context) error {
	call := g.call
	var change edit.Change
	var reopened bool
	after, err := edit.Apply(g.PolicyDir, false, func(e *edit.Editor) (err error) {
		if !e.UsesRBAC() {
			return edit.ErrNoRBAC
		}
		if change, err = bindRole(ctx, e, call, g.subject, g.Role, &g.report); err != nil {
			return err
		}
		if !call.Confined && !g.Group && call.Namespace == authz.PersonalNamespace(g.subject.Name) {
			reopened, err = e.Reopen(call.Namespace)
		}
		if err == nil && g.Default {
			err = e.SetDefault(g.subject, call.Namespace)
		}
		return err
	})
	if err != nil {
		return err
	}
	result := "now has"
	if change.Result == edit.Unchanged {
		result = "already had"
	}
	g.say("%s %s the role %s, %s%s.", g.subject.Name, result, g.Role, inPlace(call.Namespace), call.inFile(change.File))
	if reopened {
		g.say("Their personal namespace is open again, with whatever it holds.")
	}
	rules, _ := after.RulesOf(call.Namespace, g.Role)
	if call.Namespace == "" && slices.ContainsFunc(rules, amountsToRoot) {
		g.warn("host-wide, this role amounts to root on the host; to take it back, run the same command with --remove")
	}
	if err := g.noteOtherRoles(after, g.Role); err != nil {
		return err
	}
	return g.noteWayIn(after)
}

func amountsToRoot(rule rbac.Rule) bool {
	return slices.ContainsFunc(slices.Collect(rule.Questions()), authz.Attributes.Root)
}

func (g *granting) takeRole() error {
	call := g.call
	var left []policy.Object
	var defaults []*policy.Document
	after, err := edit.Apply(g.PolicyDir, false, func(e *edit.Editor) (err error) {
		left, err = e.Unbind(g.subject, func(b *rbac.Binding) bool { return b.Namespace == call.Namespace && b.RoleRef.Name == g.Role })
		if err == nil && g.Default {
			defaults, err = e.DropDefaults(g.subject, func(name string) bool { return name == call.Namespace })
		}
		return err
	})
	if err != nil {
		return err
	}
	if len(left)+len(defaults) == 0 {
		others, err := g.otherRoles(after, "")
		if err != nil {
			return err
		}
		return engine.Errorf(http.StatusNotFound, "%s", strings.Join(slices.Insert(others, 0,
			fmt.Sprintf("no binding gives %s itself the role %s, %s", g.subject.Name, g.Role, inPlace(call.Namespace))), "\n"))
	}
	for _, binding := range left {
		g.say("Took from %s the role %s, %s%s.", g.subject.Name, g.Role, inPlace(call.Namespace), call.inFile(binding.File))
	}
	for _, d := range defaults {
		g.say("Took %s out of the defaultFor of the namespace %s%s.", g.subject.Name, d.Name, call.inFile(d.File))
		g.warn("with no namespace in a certificate, %s now acts host-wide, under any ClusterRoleBinding", g.subject.Name)
	}
	return g.noteOtherRoles(after, "")
}

func (g *granting) noteOtherRoles(after *policy.Snapshot, except string) error {
	others, err := g.otherRoles(after, except)
	g.Warnings = append(g.Warnings, others...)
	return err
}

// otherRoles describes the roles that the subject has where the call acts, but for one.
func (g *granting) otherRoles(snapshot *policy.Snapshot, except string) (sentences []string, err error) {
	asker, err := g.asker()
	for _, held := range rolesHeld(snapshot, asker, g.call.Namespace) {
		if role := held.binding.RoleRef.Name; role != except && role != edit.GrantsRole(g.subject) {
			sentences = append(sentences, fmt.Sprintf("%s also has %s", g.subject.Name, held))
		}
	}
	return sentences, err
}

// holding is a binding, with the subject through which it reaches a user.
type holding struct {
	binding rbac.Binding
	through rbac.Ref
}

func (h holding) String() string {
	text := fmt.Sprintf("the role %s, by %s", h.binding.RoleRef.Name, &h.binding)
	if h.through.Kind == rbac.KindGroup {
		text += " to " + h.through.String()
	}
	return text
}

// rolesHeld lists the bindings that give a user rights on the objects of a place, or privileges if it is host-wide.
// It leaves out what everyone has host-wide.
func rolesHeld(snapshot *policy.Snapshot, user authz.User, namespace string) (held []holding) {
	onObjects := func(rule rbac.Rule) bool {
		return slices.ContainsFunc(slices.Collect(rule.Questions()), authz.Attributes.Namespaced)
	}
	for _, b := range snapshot.Bindings() {
		i := slices.IndexFunc(b.Subjects, func(s rbac.Ref) bool { return s.Is(userRef(user.Name)) || s.Kind == rbac.KindGroup && user.In(s.Name) })
		here := b.Namespace == namespace || b.Namespace == rbac.Personal && namespace == authz.PersonalNamespace(user.Name)
		if i < 0 || !here && b.Namespace != "" {
			continue
		}
		if b.Namespace == "" && (!here || b.Subjects[i].Name == authz.Authenticated) {
			if rules, _ := snapshot.RulesOf("", b.RoleRef.Name); !slices.ContainsFunc(rules, onObjects) {
				continue
			}
		}
		held = append(held, holding{b, b.Subjects[i]})
	}
	return held
}

// noteWayIn says how the subject's requests come to act where it has been given a role.
func (g *granting) noteWayIn(after *policy.Snapshot) error {
	place := g.call.Namespace
	if g.call.Confined || place == "" || g.Default {
		return nil
	}
	if g.Group {
		g.say("A member's login gets a Docker context for it. To send their other requests there too, add --default.")
		return nil
	}
	records, err := g.CA.Current(g.subject.Name)
	own, _ := after.NamespaceFor(holder(g.subject.Name, records), "")
	switch {
	case len(records) == 0 && own != nil && own.Name == place:
	case slices.ContainsFunc(records, func(r tls.Record) bool { return slices.Contains(placesOf(after, r), place) }):
	case after.Issuers.Owner(g.subject.Name) != "" || slices.ContainsFunc(records, func(r tls.Record) bool { return r.Login != nil }):
		g.say("They get its Docker context at their next renewal, or at once by 'dockgate login'.")
	default:
		g.say("Their requests act elsewhere. For a change of team: dockgate user move %s %s", shellescape.Quote(g.subject.Name), place)
	}
	return err
}

package policy

import (
	"fmt"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/internal/suggest"
)

// lookupRole is the ClusterRole that the look-up user holds without a binding.
const lookupRole = "system:lookup"

// role decodes a Role or ClusterRole, and reports its problems. ok says that it has a usable name.
func (d *Document) role() (role rbac.Role, ok bool) {
	role = rbac.Role{Name: d.Name, Namespace: d.Namespace, Labels: d.Labels}
	ok = d.named(d.Kind == rbac.KindRole)
	d.Decode(&role)
	if !d.Full() {
		fault, idle := role.Validate(Vocabulary())
		d.Fail(fault)
		d.Warn(idle)
		for i := 0; fault == nil && i < len(role.Rules); i++ {
			d.At(authz.Item("rules", i)).Warn(checkNames(role.Rules[i]))
		}
	}
	return role, ok
}

// binding decodes a RoleBinding or ClusterRoleBinding, and reports its problems. ok says that it can be used.
func (d *Document) binding() (binding rbac.Binding, ok bool) {
	binding = rbac.Binding{Name: d.Name, Namespace: d.Namespace}
	named := d.named(d.Kind == rbac.KindRoleBinding)
	decoded := d.Decode(&binding)
	if named && decoded {
		d.Fail(binding.Validate())
	}
	return binding, named && decoded
}

func (l *loader) compileRBAC() {
	var roles []rbac.Role
	for _, d := range l.take(rbac.KindRole, rbac.KindClusterRole) {
		if role, ok := d.role(); ok {
			roles = append(roles, role)
		}
	}
	var bindings []rbac.Binding
	var sources []*Document
	for _, d := range l.take(rbac.KindRoleBinding, rbac.KindClusterRoleBinding) {
		if binding, ok := d.binding(); ok {
			bindings = append(bindings, binding)
			sources = append(sources, d)
		}
	}
	for _, t := range l.snapshot.personalTemplates {
		bindings = append(bindings, t.binding)
	}
	l.rbac = rbac.New(roles, bindings)
	l.snapshot.bindings = bindings
	l.snapshot.seats = seatsOf(bindings)
	l.snapshot.roles = l.rbac

	// These only warn. Otherwise deleting a role or a namespace would keep the old policy, and
	// the rights with it, in force.
	for i, d := range sources {
		if l.Warnings.Full() {
			break
		}
		if _, exists := l.rbac.RoleRules(&bindings[i]); !exists {
			d.At("roleRef.name").Warn(l.missingRole(bindings[i].RoleRef, d.Namespace))
		}
		d.At("metadata.namespace").Warn(l.snapshot.CheckNamespace(d.Namespace))
	}
	for _, t := range l.snapshot.personalTemplates {
		if _, exists := l.rbac.RoleRules(&t.binding); !exists {
			t.document.At("spec.role").Warn(l.missingRole(t.binding.RoleRef, ""))
		}
	}

	own := []rbac.Binding{{
		Name:     lookupRole,
		RoleRef:  rbac.Ref{Kind: rbac.KindClusterRole, Name: lookupRole},
		Subjects: []rbac.Ref{{Kind: rbac.KindUser, Name: l.LookupUser}},
	}}
	l.lookups = rbac.New([]rbac.Role{{Name: lookupRole, Rules: l.rulesOf(lookupRole)}}, own)
}

// BuiltInRules returns the rules of some built-in ClusterRoles, as no file has changed them.
func BuiltInRules(roles ...string) []rbac.Rule { return load(Options{}).rulesOf(roles...) }

func (l *loader) rulesOf(clusterRoles ...string) (all []rbac.Rule) {
	for _, name := range clusterRoles {
		rules, _ := l.rbac.RoleRules(&rbac.Binding{RoleRef: rbac.Ref{Kind: rbac.KindClusterRole, Name: name}})
		all = append(all, rules...)
	}
	return all
}

func (l *loader) missingRole(role rbac.Ref, namespace string) error {
	const maxCompared = 500
	var names []string
	for _, d := range l.documents {
		usable := d.Kind == rbac.KindClusterRole || d.Kind == rbac.KindRole && d.Namespace == namespace
		if usable && d.Name == role.Name {
			return fmt.Errorf("there is no %s; did you mean kind: %s?", role, d.Kind)
		}
		if usable && (d.BuiltIn || len(names) < maxCompared) {
			names = append(names, d.Name)
		}
	}
	return fmt.Errorf("there is no %s%s", role, suggest.Hint(role.Name, names))
}

package policy

import (
	"cmp"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/internal/suggest"
)

// KindNamespaceTemplate is the kind of the document that sets limits once for many namespaces.
const KindNamespaceTemplate = "NamespaceTemplate"

// defaultTemplate supplies what neither a namespace nor its own template sets. Until a file
// defines it, it sets nothing.
const defaultTemplate = "default"

// templates is the snapshot's index of them.
type templates struct {
	// templateLimits is by the template's name. Each has the default template's values merged in.
	templateLimits map[string]Namespace
	// personalTemplates are those with a personalFor, in the order of their files.
	personalTemplates []personalTemplate
}

// personalTemplate gives each subject of its binding a namespace.
type personalTemplate struct {
	binding  rbac.Binding
	document *Document
}

type templateSpec struct {
	PersonalFor     []rbac.Ref `yaml:"personalFor"`
	Role            string
	Quota, Defaults yaml.Node
}

func (l *loader) compileTemplates() templates {
	documents := l.take(KindNamespaceTemplate)
	base := Namespace{Template: defaultTemplate}
	if d := l.byID[identity{kind: KindNamespaceTemplate, name: defaultTemplate}]; d != nil {
		base.override(d)
	}
	index := templates{templateLimits: map[string]Namespace{defaultTemplate: base}}
	for _, d := range documents {
		var body struct{ Spec templateSpec }
		d.Decode(&body)
		if d.named(false) && d.Name != defaultTemplate {
			limits := base
			limits.Template = d.Name
			limits.override(d)
			index.templateLimits[d.Name] = limits
		}
		d.Fail(rbac.ValidateSubjects("spec.personalFor", body.Spec.PersonalFor))
		if body.Spec.PersonalFor == nil && body.Spec.Role != "" {
			d.At("spec.role").Failf("is the role in personal namespaces; add personalFor, or bind the role with a RoleBinding")
		}
		if len(body.Spec.PersonalFor) > 0 {
			role := rbac.Ref{Kind: rbac.KindClusterRole, Name: cmp.Or(body.Spec.Role, "edit")}
			binding := rbac.Binding{Name: d.Name, Namespace: rbac.Personal, RoleRef: role, Subjects: body.Spec.PersonalFor}
			index.personalTemplates = append(index.personalTemplates, personalTemplate{binding, d})
		}
	}
	return index
}

// checkTemplate refuses a misspelt name, which would otherwise drop a namespace's limits.
func (t *templates) checkTemplate(name string) error {
	if _, defined := t.templateLimits[name]; defined || name == "" {
		return nil
	}
	return suggest.Unknown(KindNamespaceTemplate, name, slices.Sorted(maps.Keys(t.templateLimits)))
}

// fromTemplate makes a namespace with a template's limits, or the default template's if there is none of that name.
func (t *templates) fromTemplate(name, template string) *Namespace {
	namespace, defined := t.templateLimits[template]
	if !defined {
		namespace = t.templateLimits[defaultTemplate]
	}
	namespace.Name = name
	return &namespace
}

// personalOf returns the user's personal namespace, or nil. The first template that names the user
// sets its limits, else the first that names a group of theirs.
func (n *namespaces) personalOf(user authz.User) *Namespace {
	for _, candidate := range []authz.User{{Name: user.Name}, user} {
		for _, t := range n.personalTemplates {
			if isSubject(candidate, t.binding.Subjects) {
				name := authz.PersonalNamespace(user.Name)
				return cmp.Or(n.byName[name], n.fromTemplate(name, t.binding.Name))
			}
		}
	}
	return nil
}

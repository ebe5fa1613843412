package rbac

import (
	"iter"
	"strings"

	"dockgate/authz"
)

// Rule allows its verbs on its resources, or on its URLs.
type Rule struct {
	Verbs           []string `yaml:"verbs,flow" json:"verbs"`
	APIGroups       []string `yaml:"apiGroups,flow,omitempty" json:"-"`
	Resources       []string `yaml:"resources,flow,omitempty" json:"resources,omitempty"`
	ResourceNames   []string `yaml:"resourceNames,flow,omitempty" json:"resourceNames,omitempty"`
	NonResourceURLs []string `yaml:"nonResourceURLs,flow,omitempty" json:"nonResourceURLs,omitempty"`
}

// RuleFor is the narrowest rule that allows a.
func RuleFor(a authz.Attributes) Rule {
	if a.Resource == "" {
		return Rule{Verbs: []string{a.Verb}, NonResourceURLs: []string{a.Path}}
	}
	rule := Rule{Verbs: []string{a.Verb}, Resources: []string{a.FullResource()}}
	if a.Name != "" {
		rule.ResourceNames = []string{a.Name}
	}
	return rule
}

// Questions yields each combination that the rule spells out. Wildcards stay as they are.
func (r Rule) Questions() iter.Seq[authz.Attributes] {
	names := r.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	return func(yield func(authz.Attributes) bool) {
		for _, verb := range distinct(r.Verbs) {
			for _, url := range r.NonResourceURLs {
				if !yield(authz.Attributes{Verb: verb, Path: url}) {
					return
				}
			}
			for _, full := range distinct(r.Resources) {
				resource, subresource, _ := strings.Cut(full, "/")
				for _, name := range names {
					if !yield(authz.Attributes{Verb: verb, Resource: resource, Subresource: subresource, Name: name}) {
						return
					}
				}
			}
		}
	}
}

package rbac

import (
	"iter"

	"dockgate/authz"
)

// Subjects lists whom the bindings that apply in a namespace, or host-wide, name. Each has a
// name or one group.
func (z *Authorizer) Subjects(namespace string) (subjects []authz.User) {
	for key := range z.holders {
		switch {
		case key.namespace != "" && key.namespace != namespace:
		case key.kind == KindUser:
			subjects = append(subjects, authz.User{Name: key.name})
		default:
			subjects = append(subjects, authz.User{Groups: []string{key.name}})
		}
	}
	return subjects
}

// Rules yields what user may do in a namespace, or host-wide, each with its binding.
func (z *Authorizer) Rules(user authz.User, namespace string) iter.Seq2[Rule, string] {
	return func(yield func(Rule, string) bool) {
		z.holdings(user, namespace, func(h *holder) bool {
			for _, g := range h.grants {
				source := g.binding.String()
				for _, rule := range g.role.rules {
					for a := range rule.Questions() {
						a.Namespace = g.binding.Namespace
						if scope(&a) == a.Namespace && !yield(RuleFor(a), source) {
							return false
						}
					}
				}
			}
			return true
		})
	}
}

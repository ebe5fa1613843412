package policy

import (
	"slices"

	"dockgate/authz/rbac"
)

// Subjects lists the users or the groups, by kind, that a binding or a namespace's defaultFor names.
func (s *Snapshot) Subjects(kind string) (names []string) {
	for _, binding := range s.bindings {
		for _, subject := range binding.Subjects {
			if subject.Kind == kind {
				names = append(names, subject.Name)
			}
		}
	}
	for subject := range s.defaultFor {
		if subject.Kind == kind {
			names = append(names, subject.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Defines reports whether a file defines the namespace.
func (s *Snapshot) Defines(namespace string) bool { return s.byName[namespace] != nil }

// Taken reports whether the namespace exists, or has bindings that would count once it did.
func (s *Snapshot) Taken(namespace string) bool {
	return s.Defines(namespace) || slices.ContainsFunc(s.bindings, func(b rbac.Binding) bool { return b.Namespace == namespace })
}

// HasJoined reports whether [AddUser] or a defaultFor has put the user in the namespace. A single
// grant there does not count.
func (s *Snapshot) HasJoined(user, namespace string) bool {
	bound := func(b rbac.Binding) bool { return b.Namespace == namespace && b.Name == userBinding(user) }
	named := func(n *Namespace) bool { return n.Name == namespace }
	return slices.ContainsFunc(s.bindings, bound) || slices.ContainsFunc(s.defaultFor[rbac.Ref{Kind: rbac.KindUser, Name: user}], named)
}

// userBinding names the binding that [AddUser] writes.
func userBinding(user string) string { return "user:" + user }

package policy

import (
	"slices"

	"dockgate/authz"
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

// NamespacesOf lists the namespaces that a binding or a defaultFor gives the user or a group of
// theirs, and their personal one. The one that they act in by default is first.
func (s *Snapshot) NamespacesOf(user authz.User) (names []string) {
	for _, binding := range s.bindings {
		if s.Defines(binding.Namespace) && isSubject(user, binding.Subjects) {
			names = append(names, binding.Namespace)
		}
	}
	for subject, namespaces := range s.defaultFor {
		for _, namespace := range namespaces {
			if isSubject(user, []rbac.Ref{subject}) {
				names = append(names, namespace.Name)
			}
		}
	}
	if own := s.personalOf(user); own != nil {
		names = append(names, own.Name)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if first, _ := s.NamespaceFor(user, ""); first != nil { // there is none between two defaultFor entries
		names = slices.DeleteFunc(names, func(name string) bool { return name == first.Name })
		names = slices.Insert(names, 0, first.Name)
	}
	return names
}

func isSubject(user authz.User, subjects []rbac.Ref) bool {
	return slices.ContainsFunc(subjects, func(subject rbac.Ref) bool {
		return subject.Kind == rbac.KindUser && subject.Name == user.Name || subject.Kind == rbac.KindGroup && user.In(subject.Name)
	})
}

// Defines reports whether a file defines the namespace.
func (s *Snapshot) Defines(namespace string) bool { return s.byName[namespace] != nil }

// Taken reports whether the namespace exists, or has bindings that would count once it did.
func (s *Snapshot) Taken(namespace string) bool {
	return s.Defines(namespace) || slices.ContainsFunc(s.bindings, func(b rbac.Binding) bool { return b.Namespace == namespace })
}

// HasJoined reports whether "user add" or a defaultFor has put the user in the namespace. A single
// grant there does not count.
func (s *Snapshot) HasJoined(user, namespace string) bool {
	bound := func(b rbac.Binding) bool { return b.Namespace == namespace && b.Name == UserBinding(user) }
	return slices.ContainsFunc(s.bindings, bound) || slices.Contains(s.DefaultsOf(user), namespace)
}

// DefaultsOf lists the namespaces whose defaultFor names the user, and not only a group of theirs.
func (s *Snapshot) DefaultsOf(user string) (names []string) {
	for _, namespace := range s.defaultFor[rbac.Ref{Kind: rbac.KindUser, Name: user}] {
		names = append(names, namespace.Name)
	}
	return names
}

// UserBinding names the binding that "user add" writes.
func UserBinding(user string) string { return "user:" + user }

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

// seat is a user or a group in the namespace of a binding.
type seat struct{ namespace, kind, name string }

func seatsOf(bindings []rbac.Binding) map[seat]bool {
	seats := map[seat]bool{}
	for _, binding := range bindings {
		for _, subject := range binding.Subjects {
			seats[seat{binding.Namespace, subject.Kind, subject.Name}] = true
		}
	}
	return seats
}

// IsIn reports whether [Snapshot.NamespacesOf] has the namespace. It is quick enough for every request.
func (s *Snapshot) IsIn(user authz.User, namespace string) bool {
	defined := s.byName[namespace]
	names := func(kind, name string) bool {
		return s.seats[seat{namespace, kind, name}] || slices.Contains(s.defaultFor[rbac.Ref{Kind: kind, Name: name}], defined)
	}
	namesGroup := func(group string) bool { return names(rbac.KindGroup, group) }
	if defined != nil && (names(rbac.KindUser, user.Name) || slices.ContainsFunc(user.Groups, namesGroup)) {
		return true
	}
	own := s.personalOf(user)
	return own != nil && own.Name == namespace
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

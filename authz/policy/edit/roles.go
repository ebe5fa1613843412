package edit

import (
	"errors"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

// RoleBinding names the binding through which the commands give a subject its role.
func RoleBinding(subject rbac.Ref) string {
	if subject.Kind == rbac.KindGroup {
		return "group:" + subject.Name
	}
	return policy.UserBinding(subject.Name)
}

// GrantsRole names the role that holds a subject's single rights, and also its binding.
func GrantsRole(subject rbac.Ref) string {
	if subject.Kind == rbac.KindGroup {
		return "group-grants:" + subject.Name
	}
	return "grants:" + subject.Name
}

func (e *Editor) fileOf(subject rbac.Ref) string {
	if subject.Kind == rbac.KindGroup {
		return filepath.Join(e.dir, "groups", fileName(subject.Name))
	}
	return filepath.Join(e.dir, "users", fileName(subject.Name))
}

// ErrNoRBAC refuses a grant that nothing would read.
var ErrNoRBAC = errors.New("a grant would have no effect, as the AuthorizationConfiguration does not list {type: RBAC}")

// BindRole gives the subject a role in a namespace, or host-wide if that is empty. The role replaces
// the one that an earlier call gave in the same place.
func (e *Editor) BindRole(subject rbac.Ref, role, namespace string) (Change, error) {
	ref, err := e.FindRole(namespace, role)
	if err != nil {
		return Change{}, err
	}
	changes, err := e.ensure(e.fileOf(subject), bindingManifest(RoleBinding(subject), namespace, ref, subject))
	if err != nil {
		return Change{}, err
	}
	return changes[0], nil
}

// AddRight adds the rule that allows a to the subject's own role in a.Namespace. The change is that
// of the role, marked as updated if only its binding was missing.
func (e *Editor) AddRight(subject rbac.Ref, a authz.Attributes) (Change, error) {
	if !e.UsesRBAC() {
		return Change{}, ErrNoRBAC
	}
	if err := errors.Join(policy.Vocabulary().Check(a), e.CheckNamespace(a.Namespace)); err != nil {
		return Change{}, err
	}
	changes, err := e.ensure(e.fileOf(subject), roleManifests(GrantsRole(subject), a.Namespace, subject, []rbac.Rule{rbac.RuleFor(a)})...)
	if err != nil {
		return Change{}, err
	}
	if changes[0].Result == Unchanged && changes[1].Result != Unchanged {
		changes[0].Result = Updated
	}
	return changes[0], nil
}

// ownRole returns the role that holds the subject's single rights in a place, or nil.
func (e *Editor) ownRole(subject rbac.Ref, namespace string) *policy.Document {
	return e.Find(scopedHeader(rbac.KindRole, "", namespace).Kind, namespace, GrantsRole(subject))
}

// SingleRights returns the rules of the subject's own role in a place.
func (e *Editor) SingleRights(subject rbac.Ref, namespace string) []rbac.Rule {
	if role := e.ownRole(subject, namespace); role != nil {
		return role.Object().Role.Rules
	}
	return nil
}

// RemoveRight undoes [Editor.AddRight], and returns the file, or nothing if no rule there spells a.
// A rule that spells more keeps the rest. The role and its binding go with the last rule.
func (e *Editor) RemoveRight(subject rbac.Ref, a authz.Attributes) (file string, err error) {
	isIt := func(b authz.Attributes) bool {
		return a.Verb == b.Verb && a.FullResource() == b.FullResource() && a.Name == b.Name && a.Path == b.Path
	}
	rules := e.SingleRights(subject, a.Namespace)
	rest := map[int][]rbac.Rule{} // of the rules that spell a
	left := len(rules)
	for i, rule := range rules {
		if spelled := slices.Collect(rule.Questions()); slices.ContainsFunc(spelled, isIt) {
			var others []rbac.Rule
			for _, other := range slices.DeleteFunc(spelled, isIt) {
				others = append(others, rbac.RuleFor(other))
			}
			rest[i] = rbac.Compact(others)
			left += len(rest[i]) - 1
		}
	}
	if len(rest) == 0 {
		return "", nil
	}
	role := e.ownRole(subject, a.Namespace)
	root, err := e.open(role)
	if err != nil {
		return "", err
	}
	list := yamlfile.Child(root, yaml.SequenceNode, "rules")
	dropItems(list, func(i int) bool { _, found := rest[i]; return found })
	for i := range rules {
		for _, rule := range rest[i] {
			err = errors.Join(err, appendItem(list, rule))
		}
	}
	if err == nil && left == 0 {
		_, err = e.Unbind(subject, func(b *rbac.Binding) bool { return b.Namespace == a.Namespace && b.Name == role.Name })
	}
	return role.File, err
}

// Unbind takes the subject out of the chosen bindings, and returns those. What a command wrote for
// that subject alone goes whole, so that no later holder of the name finds it.
func (e *Editor) Unbind(subject rbac.Ref, chosen func(*rbac.Binding) bool) (left []policy.Object, err error) {
	for _, d := range e.Documents(rbac.KindRoleBinding, rbac.KindClusterRoleBinding) {
		object := d.Object()
		binding := object.Binding
		if !slices.ContainsFunc(binding.Subjects, subject.Is) || !chosen(binding) {
			continue
		}
		if err := e.dropSubject(d, subject, "subjects"); err != nil {
			return nil, err
		}
		left = append(left, object)
		if len(binding.Subjects) > 1 || d.Name != RoleBinding(subject) && d.Name != GrantsRole(subject) {
			continue
		}
		err = e.remove(d)
		if role := e.ownRole(subject, d.Namespace); err == nil && role != nil && d.Name == role.Name && !e.sharesRole(binding) {
			err = e.remove(role)
		}
		if err != nil {
			return nil, err
		}
	}
	return left, nil
}

// sharesRole reports whether another binding may name the same role.
func (e *Editor) sharesRole(binding *rbac.Binding) bool {
	return slices.ContainsFunc(e.Bindings(), func(other rbac.Binding) bool {
		reaches := binding.RoleRef.Kind == rbac.KindClusterRole || other.Namespace == binding.Namespace
		return reaches && other.RoleRef.Is(binding.RoleRef) && (other.Name != binding.Name || other.Namespace != binding.Namespace)
	})
}

// remove deletes a document, unless it is an item of a list.
func (e *Editor) remove(loaded *policy.Document) error {
	root, err := e.open(loaded)
	if err != nil {
		return err
	}
	draft, err := e.draft(loaded.File)
	if err == nil {
		draft.Remove(root)
	}
	return err
}

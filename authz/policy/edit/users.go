package edit

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/rbac"
)

// NoRole is the role for which [AddUser] binds nothing.
const NoRole = "none"

// AddUser gives user a role in a namespace, which it defines if no file does, or host-wide if
// namespace is empty. The role replaces the one that an earlier call gave in the same place.
// check sees the policy before the change, under the same lock, and can refuse it.
func AddUser(dir, user, role, namespace string, check func(*policy.Snapshot) error) error {
	return apply(dir, false, func(e *Editor) error {
		if err := check(e.Snapshot); err != nil {
			return err
		}
		if namespace != "" && !e.Defines(namespace) {
			root, err := e.createNamespace(namespace)
			if err != nil {
				return err
			}
			root.FootComment = exampleLimits
		}
		return e.bindRole(user, role, namespace)
	})
}

func (e *Editor) bindRole(user, role, namespace string) error {
	if role == "" || role == NoRole {
		return nil
	}
	ref, err := e.FindRole(namespace, role)
	if err != nil {
		return err
	}
	_, err = e.ensure(e.userFile(user), bindingManifest(policy.UserBinding(user), namespace, ref, userSubject(user)))
	return err
}

const exampleLimits = `spec:
  quota: {containers: 50, memory: 16Gi, cpus: 8, volumes: 50, networks: 10}
  defaults: {memory: 512Mi, cpus: 1, pids: 1024}`

func (e *Editor) createNamespace(name string) (*yaml.Node, error) {
	if err := authz.CheckNamespaceName(name); err != nil {
		return nil, err
	}
	root := &yaml.Node{}
	if err := root.Encode(header{policy.KindNamespace, policy.Metadata{Name: name}}); err != nil {
		return nil, err
	}
	return root, e.create(filepath.Join(e.dir, "namespaces", fileName(name)), root)
}

// Grant adds the rule that allows a to the subject's own role: in the namespace that place returns,
// or host-wide if that is empty. Privileges and URLs are always host-wide. The change is that of
// the role, marked as updated if only its binding was missing.
func Grant(dir string, subject rbac.Ref, a authz.Attributes, place func(*policy.Snapshot) (string, error)) (change Change, err error) {
	if err := policy.Vocabulary().Check(a); err != nil {
		return change, err
	}
	err = apply(dir, false, func(e *Editor) (err error) {
		if !e.UsesRBAC() {
			return errors.New("a grant would have no effect, as the AuthorizationConfiguration does not list {type: RBAC}")
		}
		a.Namespace = ""
		if a.Namespaced() {
			a.Namespace, err = place(e.Snapshot)
			if err != nil {
				return err
			}
		}
		if err := e.CheckNamespace(a.Namespace); err != nil {
			return err
		}
		role := "grants:" + subject.Name
		file := e.userFile(subject.Name)
		if subject.Kind == rbac.KindGroup {
			role = "group-" + role
			file = filepath.Join(e.dir, "groups", fileName(subject.Name))
		}
		changes, err := e.ensure(file, roleManifests(role, a.Namespace, subject, []rbac.Rule{rbac.RuleFor(a)})...)
		if err != nil {
			return err
		}
		change = changes[0]
		if change.Result == Unchanged && changes[1].Result != Unchanged {
			change.Result = Updated
		}
		return nil
	})
	return change, err
}

func (e *Editor) userFile(user string) string { return filepath.Join(e.dir, "users", fileName(user)) }

// ensure reconciles manifests, with new objects going to file.
func (e *Editor) ensure(file string, manifests ...any) ([]Change, error) {
	text, err := encodeManifests(manifests)
	if err != nil {
		return nil, err
	}
	wanted, err := policy.ReadObjects(file, text)
	if err != nil {
		return nil, err
	}
	changes, err := e.reconcile(wanted, file, ReconcileOptions{})
	for _, change := range changes {
		if change.Result == Protected {
			return nil, fmt.Errorf("%s: the autoupdate annotation protects %s %q; remove it, or edit the file yourself", change.File,
				change.Kind, change.Name)
		}
	}
	return changes, err
}

var unsafeInFileName = regexp.MustCompile(`^[.-]|[^A-Za-z0-9@._-]|^$`)

// fileName makes a file's name from any text. Two texts may share one, which does no harm, as
// objects are found by their own names.
func fileName(text string) string {
	return fmt.Sprintf("%.100s.yaml", unsafeInFileName.ReplaceAllString(text, "_"))
}

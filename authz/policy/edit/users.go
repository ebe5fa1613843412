package edit

import (
	"fmt"
	"path/filepath"
	"regexp"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/policy"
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
		if err := e.Define(namespace); err != nil {
			return err
		}
		return e.bindUser(user, role, namespace)
	})
}

func (e *Editor) bindUser(user, role, namespace string) error {
	if role == "" || role == NoRole {
		return nil
	}
	_, err := e.BindRole(userSubject(user), role, namespace)
	return err
}

// Define writes a file for a namespace that has none. The empty name is host-wide.
func (e *Editor) Define(namespace string) error {
	if namespace == "" || e.Defines(namespace) {
		return nil
	}
	root, err := e.createNamespace(namespace)
	if err == nil {
		root.FootComment = exampleLimits
	}
	return err
}

const exampleLimits = `spec:
  quota: {containers: 50, memory: 16Gi, cpus: 8, volumes: 50, networks: 10}
  defaults: {memory: 512Mi, cpus: 1, pids: 1024}`

func (e *Editor) createNamespace(name string) (*yaml.Node, error) {
	if err := authz.CheckNamespaceName(name); err != nil {
		return nil, err
	}
	if root := e.defined[name]; root != nil {
		return root, nil
	}
	root := &yaml.Node{}
	e.defined[name] = root
	if err := root.Encode(header{policy.KindNamespace, policy.Metadata{Name: name}}); err != nil {
		return nil, err
	}
	return root, e.create(filepath.Join(e.dir, "namespaces", fileName(name)), root)
}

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

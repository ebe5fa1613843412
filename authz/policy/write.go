package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/configs"
	"dockgate/internal/yamlfile"
)

// NoRole is the role for which [AddUser] binds nothing.
const NoRole = "none"

// EnsureDir creates the first policy folder, whole or not at all. It leaves an existing one
// alone. Call it at first set-up only: a folder that goes missing later must stop the gateway.
func EnsureDir(dir string) (err error) {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	staged, err := os.MkdirTemp(parent, ".policy-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staged)) }()
	if err := errors.Join(os.Chmod(staged, folderMode), replaceFile(filepath.Join(staged, "registries.yaml"), configs.FirstPolicy)); err != nil {
		return err
	}
	if err := os.Rename(staged, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// AddUser gives user a role in a namespace, which it defines if no file does, or host-wide if
// namespace is empty. The role replaces the one that an earlier call gave in the same place.
// check sees the policy before the change, under the same lock, and can refuse it.
func AddUser(dir, user, role, namespace string, check func(*Snapshot) error) error {
	return edit(dir, false, func(e *editor) error {
		if err := check(e.snapshot); err != nil {
			return err
		}
		if namespace != "" && e.snapshot.byName[namespace] == nil {
			root, err := e.createNamespace(namespace)
			if err != nil {
				return err
			}
			root.FootComment = exampleLimits
		}
		return e.bindRole(user, role, namespace)
	})
}

func (e *editor) bindRole(user, role, namespace string) error {
	if role == "" || role == NoRole {
		return nil
	}
	ref := rbac.Ref{Kind: rbac.KindRole, Name: role}
	if e.byID[identity{ref.Kind, namespace, role}] == nil {
		ref.Kind = rbac.KindClusterRole
		if e.byID[identity{ref.Kind, "", role}] == nil {
			return e.missingRole(ref, namespace)
		}
	}
	_, err := e.ensure(user, bindingManifest(userBinding(user), namespace, ref, user))
	return err
}

const exampleLimits = `spec:
  quota: {containers: 50, memory: 16Gi, cpus: 8, volumes: 50, networks: 10}
  defaults: {memory: 512Mi, cpus: 1, pids: 1024}`

func (e *editor) createNamespace(name string) (*yaml.Node, error) {
	root := &yaml.Node{}
	if err := errors.Join(authz.CheckNamespaceName(name), root.Encode(header{kindNamespace, metadata{Name: name}})); err != nil {
		return nil, err
	}
	return root, e.create(filepath.Join(e.Dir, "namespaces", fileName(name)), root)
}

// Grant adds the rule that allows a to the user's own role: in the namespace that place returns,
// or host-wide if that is empty. Privileges and URLs are always host-wide. The change is that of
// the role, marked as updated if only its binding was missing.
func Grant(dir string, a authz.Attributes, place func(*Snapshot) (string, error)) (change Change, err error) {
	if err := Vocabulary().Check(a); err != nil {
		return change, err
	}
	err = edit(dir, false, func(e *editor) (err error) {
		if !slices.ContainsFunc(e.snapshot.Chain, func(link authz.Link) bool { return link.Authorizer == e.rbac }) {
			return errors.New("a grant would have no effect, as the AuthorizationConfiguration does not list {type: RBAC}")
		}
		if a.Namespace = ""; a.Namespaced() {
			if a.Namespace, err = place(e.snapshot); err != nil {
				return err
			}
		}
		if err := e.snapshot.CheckNamespace(a.Namespace); err != nil {
			return err
		}
		changes, err := e.ensure(a.User.Name, roleManifests("grants:"+a.User.Name, a.Namespace, a.User.Name, []rbac.Rule{rbac.RuleFor(a)})...)
		if err != nil {
			return err
		}
		if change = changes[0]; change.Result == Unchanged && changes[1].Result != Unchanged {
			change.Result = Updated
		}
		return nil
	})
	return change, err
}

// Manifest returns, as YAML, a role with the rules and its binding to user.
func Manifest(name, namespace, user string, rules []rbac.Rule) ([]byte, error) {
	return encodeManifests(roleManifests(name, namespace, user, rules))
}

// ensure reconciles manifests, with new objects going to the user's file.
func (e *editor) ensure(user string, manifests ...any) ([]Change, error) {
	file := filepath.Join(e.Dir, "users", fileName(user))
	text, err := encodeManifests(manifests)
	if err != nil {
		return nil, err
	}
	wanted, err := readManifest(file, text)
	if err != nil {
		return nil, err
	}
	changes, err := e.reconcile(wanted, file, ReconcileOptions{})
	for _, change := range changes {
		if change.Result == Protected {
			return nil, fmt.Errorf("%s: the autoupdate annotation protects %s %q; remove it, or edit the file yourself", change.File, change.Kind, change.Name)
		}
	}
	return changes, err
}

type header struct {
	Kind     string   `yaml:"kind"`
	Metadata metadata `yaml:"metadata,flow"`
}

func scopedHeader(kind, name, namespace string) header {
	if namespace == "" {
		kind = "Cluster" + kind
	}
	return header{kind, metadata{Name: name, Namespace: namespace}}
}

func roleManifests(name, namespace, user string, rules []rbac.Rule) []any {
	role := struct {
		Header header    `yaml:",inline"`
		Role   rbac.Role `yaml:",inline"`
	}{scopedHeader(rbac.KindRole, name, namespace), rbac.Role{Rules: rules}}
	return []any{role, bindingManifest(name, namespace, rbac.Ref{Kind: role.Header.Kind, Name: name}, user)}
}

func bindingManifest(name, namespace string, role rbac.Ref, user string) any {
	return struct {
		Header  header       `yaml:",inline"`
		Binding rbac.Binding `yaml:",inline"`
	}{scopedHeader(rbac.KindRoleBinding, name, namespace), rbac.Binding{RoleRef: role, Subjects: []rbac.Ref{{Kind: rbac.KindUser, Name: user}}}}
}

func encodeManifests(manifests []any) ([]byte, error) {
	nodes := make([]*yaml.Node, len(manifests))
	for i, object := range manifests {
		nodes[i] = &yaml.Node{}
		if err := nodes[i].Encode(object); err != nil {
			return nil, err
		}
	}
	return yamlfile.Encode(nodes)
}

var unsafeInFileName = regexp.MustCompile(`^[.-]|[^A-Za-z0-9@._-]|^$`)

// fileName makes a file's name from any text. Two texts may share one, which does no harm, as
// objects are found by their own names.
func fileName(text string) string {
	return fmt.Sprintf("%.100s.yaml", unsafeInFileName.ReplaceAllString(text, "_"))
}

package edit

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

// AddAccount is [AddUser] for a user with no certificate to carry the namespace: it also moves
// the user to that namespace's defaultFor, and out of any other's.
func AddAccount(dir, user, role, namespace string, check func(*policy.Snapshot) error) error {
	return apply(dir, false, func(e *Editor) error {
		if err := check(e.Snapshot); err != nil {
			return err
		}
		subject := rbac.Ref{Kind: rbac.KindUser, Name: user}
		before := e.DefaultsOf(user)
		for _, old := range before {
			if old == namespace {
				continue
			}
			if err := e.dropDefault(old, subject); err != nil {
				return err
			}
		}
		if namespace != "" && !slices.Contains(before, namespace) {
			if err := e.addDefault(namespace, subject); err != nil {
				return err
			}
		}
		return e.bindRole(user, role, namespace)
	})
}

func defaultFor(namespace *yaml.Node) *yaml.Node {
	return yamlfile.Child(namespace, yaml.SequenceNode, "spec", "defaultFor")
}

func (e *Editor) dropDefault(namespace string, subject rbac.Ref) error {
	root, err := e.open(e.Find(policy.KindNamespace, "", namespace))
	if err != nil {
		return err
	}
	list := defaultFor(root)
	list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool {
		var listed rbac.Ref
		return item.Decode(&listed) == nil && listed.Kind == subject.Kind && listed.Name == subject.Name
	})
	return nil
}

func (e *Editor) addDefault(namespace string, subject rbac.Ref) (err error) {
	var root *yaml.Node
	if defined := e.Find(policy.KindNamespace, "", namespace); defined != nil {
		root, err = e.open(defined)
	} else {
		root, err = e.createNamespace(namespace)
	}
	if err != nil {
		return err
	}
	list := defaultFor(root)
	item := &yaml.Node{}
	list.Content = append(list.Content, item)
	return item.Encode(subject)
}

package policy

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

// AddAccount is [AddUser] for a user with no certificate to carry the namespace: it also moves
// the user to that namespace's defaultFor, and out of any other's.
func AddAccount(dir, user, role, namespace string, check func(*Snapshot) error) error {
	return edit(dir, false, func(e *editor) error {
		if err := check(e.snapshot); err != nil {
			return err
		}
		subject, listed := rbac.Ref{Kind: rbac.KindUser, Name: user}, false
		for _, old := range e.snapshot.defaultFor[subject] {
			if old.Name == namespace {
				listed = true
			} else if err := e.dropDefault(old.Name, subject); err != nil {
				return err
			}
		}
		if namespace != "" && !listed {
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

func (e *editor) dropDefault(namespace string, subject rbac.Ref) error {
	root, err := e.open(e.byID[identity{kindNamespace, "", namespace}])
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

func (e *editor) addDefault(namespace string, subject rbac.Ref) (err error) {
	var root *yaml.Node
	if defined := e.byID[identity{kindNamespace, "", namespace}]; defined != nil {
		root, err = e.open(defined)
	} else {
		root, err = e.createNamespace(namespace)
	}
	if err != nil {
		return err
	}
	list, item := defaultFor(root), &yaml.Node{}
	list.Content = append(list.Content, item)
	return item.Encode(subject)
}

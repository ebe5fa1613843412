package policy

import (
	"slices"

	"dockgate/authz"
	"dockgate/authz/rbac"
)

// Folder is a policy together with the documents that it was made of, for those who change them.
type Folder struct {
	*Snapshot
	loader *loader
}

// Compile loads sources as if they were the files of dir. If they do not load, the error is [Problems].
func Compile(dir string, sources []Source) (*Folder, error) {
	l := load(Options{Dir: dir}, sources...)
	if err := l.Err(); err != nil {
		return nil, err
	}
	return &Folder{l.snapshot, l}, nil
}

// Find returns the document that defines an object, or nil.
func (f *Folder) Find(kind, namespace, name string) *Document {
	return f.loader.byID[identity{kind, namespace, name}]
}

// FindRole returns the role that a binding in the namespace means by name: a Role before a ClusterRole.
func (f *Folder) FindRole(namespace, name string) (rbac.Ref, error) {
	if f.Find(rbac.KindRole, namespace, name) != nil {
		return rbac.Ref{Kind: rbac.KindRole, Name: name}, nil
	}
	role := rbac.Ref{Kind: rbac.KindClusterRole, Name: name}
	if f.Find(role.Kind, "", name) == nil {
		return role, f.loader.missingRole(role, namespace)
	}
	return role, nil
}

// UsesRBAC reports whether the chain of authorizers asks the roles and bindings.
func (f *Folder) UsesRBAC() bool {
	return slices.ContainsFunc(f.Chain, func(link authz.Link) bool { return link.Authorizer == f.loader.rbac })
}

// Object is a document with its body, if that is a role or a binding.
type Object struct {
	*Document
	Role    *rbac.Role
	Binding *rbac.Binding
}

// Object decodes the document.
func (d *Document) Object() Object {
	switch d.Kind {
	case rbac.KindRole, rbac.KindClusterRole:
		role, _ := d.role()
		return Object{Document: d, Role: &role}
	case rbac.KindRoleBinding, rbac.KindClusterRoleBinding:
		binding, _ := d.binding()
		return Object{Document: d, Binding: &binding}
	}
	return Object{Document: d}
}

// ReadObjects decodes a file that is not part of a folder. The error is [Problems].
func ReadObjects(path string, data []byte) (objects []Object, err error) {
	l := newLoader(Options{}, Parse(path, data))
	for _, d := range l.documents {
		objects = append(objects, d.Object())
	}
	return objects, l.Err()
}

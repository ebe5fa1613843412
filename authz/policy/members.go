package policy

import (
	"fmt"
	"slices"

	"dockgate/authz"
	"dockgate/authz/rbac"
)

// ClosedAnnotation on a personal namespace shuts its user out. "user remove" sets it, so that the
// next holder of the name does not come by the data.
const ClosedAnnotation = "dockgate/closed"

// Bindings returns every binding, which must not be changed. A template's has the namespace [rbac.Personal].
func (s *Snapshot) Bindings() []rbac.Binding { return s.bindings }

// Documents returns those of some kinds, in the order of their files.
func (f *Folder) Documents(kinds ...string) []*Document {
	return slices.DeleteFunc(slices.Clone(f.loader.documents), func(d *Document) bool { return !slices.Contains(kinds, d.Kind) })
}

// openTo returns the namespace, unless it is the user's personal one and has been closed.
func (n *Namespace) openTo(user authz.User) (*Namespace, error) {
	if n == nil || !n.closed || n.Name != authz.PersonalNamespace(user.Name) {
		return n, nil
	}
	return nil, fmt.Errorf("the personal namespace of %q was closed when a user of that name was removed: an administrator can empty it "+
		"with 'dockgate namespace clean %s', and open it with 'dockgate grant NAME --role edit -n %[2]s'", user.Name, n.Name)
}

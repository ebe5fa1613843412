package rbac

import (
	"context"
	"slices"

	"dockgate/authz"
)

// role finds a Role in the namespace, or else a ClusterRole.
func (z *Authorizer) role(namespace, name string) *compiled {
	if found := z.roles[scoped{namespace, KindRole, name}]; found != nil {
		return found
	}
	return z.roles[scoped{"", KindClusterRole, name}]
}

// RoleNames lists the ClusterRoles, and the Roles in the namespace.
func (z *Authorizer) RoleNames(namespace string) (names []string) {
	for key := range z.roles {
		if key.namespace == "" || key.namespace == namespace {
			names = append(names, key.name)
		}
	}
	slices.Sort(names)
	return names
}

// Role answers by the rules of one role alone, whoever asks. One that does not exist allows nothing.
func (z *Authorizer) Role(name string) authz.Authorizer {
	return authz.Func(func(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
		role := z.role(scope(&a), name)
		if role == nil {
			return authz.NoOpinion, "", nil
		}
		switch origin, byName := role.table.find(&a); {
		case origin != none:
			return authz.Allow, "", nil
		case byName:
			return authz.Deny, "", authz.ErrUnresolved
		}
		return authz.NoOpinion, "", nil
	})
}

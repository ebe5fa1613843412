package tls

import "dockgate/authz"

// Bounded returns the same user with other bounds, as the caller of a container's socket if container is set.
func (id *Identity) Bounded(bounds authz.Bounds, container string) *Identity {
	return &Identity{
		User: id.User, Groups: id.Groups, Namespace: id.Namespace, Serial: id.Serial, Expires: id.Expires, Chain: id.Chain,
		IsLogin: id.IsLogin, Container: container, Bounds: bounds,
	}
}

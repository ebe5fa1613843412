package proxy

import (
	"net/http"

	"dockgate/engine"
)

// resolve picks the namespace. Objects are looked up later, by the stage that needs them.
func (g *Gateway) resolve(x *exchange) error {
	namespace, err := x.policy.NamespaceFor(x.User, x.caller.Namespace)
	if err != nil {
		return engine.Errorf(http.StatusForbidden, "%v", err)
	}
	if namespace != nil && x.Route.Resource != "" {
		return engine.Errorf(http.StatusForbidden, "this gateway serves host-wide users only")
	}
	return nil
}

// rewrite turns the request that was judged into the one that the daemon gets.
func (g *Gateway) rewrite(x *exchange) error {
	x.Bind()
	x.grant.Apply(x.Request) // last: the volumes that it adds belong to no namespace
	return nil
}

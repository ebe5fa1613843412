package proxy

import (
	"net/http"

	"dockgate/engine"
)

// resolve picks the namespace, and confines the request's names to it. Objects are otherwise
// looked up later, by the stage that needs them.
func (g *Gateway) resolve(x *exchange) error {
	namespace, err := x.policy.NamespaceFor(x.User, x.caller.Namespace)
	if err != nil {
		return engine.Errorf(http.StatusForbidden, "%v", err)
	}
	if namespace == nil {
		return nil
	}
	x.Namespace, x.scope = namespace.Name, g.namespaces.Enter(namespace, &x.Call)
	x.AsInspected = x.scope.AsInspected
	return x.scope.Resolve(x.ctx)
}

// rewrite turns the request that was judged into the one that the daemon gets.
func (g *Gateway) rewrite(x *exchange) error {
	if err := g.enterBuild(x); err != nil || x.postsToBuildKit() {
		return err
	}
	x.Bind()
	if x.scope != nil {
		if err := x.scope.Rewrite(x.ctx); err != nil {
			return err
		}
	}
	if err := x.sockets.Rewrite(x.ctx); err != nil {
		return err
	}
	x.grant.Apply(x.Request) // last: the volumes that it adds belong to no namespace
	return nil
}

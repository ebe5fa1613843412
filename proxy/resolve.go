package proxy

import (
	"net/http"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// resolve picks the namespace, and confines the request's names to it. Objects are otherwise
// looked up later, by the stage that needs them.
func (g *Gateway) resolve(x *exchange) error {
	namespace, err := x.policy.NamespaceFor(x.User, x.caller.Namespace)
	if err != nil {
		return engine.Errorf(http.StatusForbidden, "%v", err)
	}
	if namespace == nil {
		// With several managers, any may serve a Swarm-wide request and the look-ups that judge it.
		// All else stays on the primary node, which is also where every namespace lives.
		if _, several := g.upstream.(*daemon.Managers); several && x.SwarmWide() {
			x.ctx = daemon.AnyManager(x.ctx)
		}
		return nil
	}
	x.Namespace, x.scope = namespace.Name, g.namespaces.Enter(namespace, &x.Call)
	x.AsInspected = x.scope.AsInspected
	return x.scope.Resolve(x.ctx)
}

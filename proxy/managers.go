package proxy

import "dockgate/engine"

// place lets a Swarm-wide request, and the look-ups that judge it, go to any manager. All others
// stay on the home node, which is also where every namespace lives.
func (g *Gateway) place(x *exchange) {
	if _, several := g.daemon.(*engine.Managers); several && x.Namespace == "" && x.SwarmWide() {
		x.ctx = engine.Roam(x.ctx)
	}
}

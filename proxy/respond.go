package proxy

import (
	"net/http"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// respond gives the client the daemon's reply, less what the caller may not see.
func (g *Gateway) respond(x *exchange, reply *http.Response) error {
	if err := addWarnings(x, reply); err != nil {
		return err
	}
	if upstream := daemon.Hijacked(reply); upstream != nil && x.Route.Has(engine.Hijack) {
		if x.mediated() {
			return g.mediate(x, reply, upstream)
		}
		return x.join(reply, upstream)
	}
	if reply.StatusCode < http.StatusOK {
		return engine.Errorf(http.StatusBadGateway, "the Docker daemon switched protocols on a route that does not")
	}
	if err := explainMounts(x, reply); err != nil {
		return err
	}
	if x.scope != nil {
		if err := x.scope.MapReply(x.ctx, reply); err != nil {
			return err
		}
	}
	if x.hideEnv && reply.StatusCode == http.StatusOK {
		if err := x.Route.Env.EditReply(reply, engine.BlankEnv); err != nil {
			return err
		}
	}
	return x.relay(reply)
}

// explainMounts rewords a failed start, where the daemon reports a confined bind under names that
// the user never typed.
func explainMounts(x *exchange, reply *http.Response) error {
	starts := x.Route.Subresource == "start" || x.Route.Subresource == "restart"
	if !starts || reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) { return append(out, host.Explain(in)...), nil })
}

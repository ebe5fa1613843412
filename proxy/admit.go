package proxy

import (
	"net/http"

	"dockgate/authz/admission"
	"dockgate/engine"
)

// admit judges what the request asks of the host, and then its contents.
func (g *Gateway) admit(x *exchange) (err error) {
	defer x.traceStage("admission")(&err)
	if err := x.policy.Nodes.Admit(x.ctx, &x.Call); err != nil {
		return err
	}
	sockets, err := g.planSockets(x)
	if err != nil {
		return err
	}
	if x.grant, err = admission.Check(x.ctx, &x.Call, sockets); err != nil {
		return err
	}
	if err := x.policy.Validation.Admit(x.ctx, &x.Call); err != nil || x.scope == nil || x.Missing() != nil {
		return err
	}
	return x.scope.Admit(x.ctx)
}

// explainMounts rewords a failed start, where the daemon reports a confined bind under names that
// the user never typed.
func explainMounts(x *exchange, reply *http.Response) error {
	starts := x.Route.Subresource == "start" || x.Route.Subresource == "restart"
	if !starts || reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) { return append(out, admission.Explain(in)...), nil })
}

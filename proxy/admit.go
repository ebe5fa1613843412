package proxy

import (
	"dockgate/authz/host"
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
	if x.grant, err = host.Check(x.ctx, &x.Call, sockets); err != nil {
		return err
	}
	if err := x.policy.AdmissionPolicies.Admit(x.ctx, &x.Call); err != nil || x.scope == nil || x.Missing() != nil {
		return err
	}
	return x.scope.Admit(x.ctx)
}

// planSockets finds the gateway's sockets in a request, for admission to judge them as such.
func (g *Gateway) planSockets(x *exchange) (_ host.Sockets, err error) {
	if g.Workloads == nil {
		return nil, nil
	}
	x.sockets, err = g.Workloads.Plan(x.ctx, &x.Call, x.caller)
	return x.sockets, err
}

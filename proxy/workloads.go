package proxy

import "dockgate/authz/admission"

// planSockets finds the gateway's sockets in a request, for admission to judge them as such.
func (g *Gateway) planSockets(x *exchange) (_ admission.Sockets, err error) {
	if g.Workloads == nil {
		return nil, nil
	}
	x.sockets, err = g.Workloads.Plan(x.ctx, &x.Call, x.caller)
	return x.sockets, err
}

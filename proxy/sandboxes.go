package proxy

import (
	"cmp"
	"context"
	"net/http"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/admin"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/sandbox"
	"dockgate/tls"
)

// LoadSandboxes takes up those of an earlier run, and serves their endpoints. It comes before the first request.
func (s *Server) LoadSandboxes() error {
	g := s.gateway
	g.Sandboxes.Disconnect = func() { s.closeIf((*conn).outlivesSandbox) }
	g.Admin.Add(admin.Sandboxes(g.Sandboxes)...)
	return g.Sandboxes.Load()
}

// bounded is the connection's caller, in the sandbox that it has entered. It is nil if there is no caller.
func (c *conn) bounded() *tls.Identity { return cmp.Or(c.entered.Load(), c.caller.Load()) }

// isBounded reports whether the connection has less than its user, and so must get no credentials.
func (c *conn) isBounded() bool {
	caller := c.bounded()
	return caller != nil && caller.Bounds.Any()
}

func (c *conn) outlivesSandbox() bool {
	caller := c.bounded()
	return caller != nil && caller.Bounds.Sandbox != "" && c.server.gateway.Sandboxes.Check(caller.Bounds.Sandbox) != nil
}

// enterSandbox moves the connection into the sandbox that the request names, for good, and refuses
// a request in one that has ended.
func (g *Gateway) enterSandbox(x *exchange) (err error) {
	x.Identity = x.conn.bounded()
	bounds := x.Identity.Bounds
	if names := x.r.Header[connectwire.SandboxHeader]; names != nil {
		delete(x.r.Header, connectwire.SandboxHeader)
		bounds, err = g.Sandboxes.Enter(x.Identity.User, bounds, names[0])
		if err == nil {
			x.Identity = x.Identity.Bounded(bounds, x.Identity.Container)
			x.conn.entered.Store(x.Identity)
		}
	}
	if err == nil && bounds.Sandbox != "" {
		err = g.Sandboxes.Check(bounds.Sandbox)
	}
	if err != nil {
		x.w.Header().Set("Connection", "close") // or what follows on it would act outside the sandbox
	}
	return err
}

// checkParent refuses a caller in a sandbox who no longer acts in its parent, as after a change of team.
func (x *exchange) checkParent(own *policy.Namespace) error {
	x.Sandbox = x.Identity.Bounds.Sandbox
	if parent := authz.QuotaOwner(x.Sandbox); parent != "" && (own == nil || own.Name != parent) {
		return engine.Errorf(http.StatusForbidden, "forbidden: User %q does not act in the namespace %q, which holds this sandbox; open a new one",
			x.User.Name, parent)
	}
	return nil
}

var removesContainer = engine.RouteOf("DELETE /containers/{*}")

// followSandboxes keeps the removal of the request's sandbox behind the request, and has a
// container's removal take its own sandbox along.
func (g *Gateway) followSandboxes(x *exchange) (err error) {
	if x.Route == removesContainer && x.Namespace != "" {
		x.plan.After = append(x.plan.After, func(ctx context.Context, reply *http.Response) error {
			if reply.StatusCode == http.StatusNoContent {
				g.Sandboxes.ContainerRemoved(ctx, cmp.Or(x.Sandbox, x.Namespace))
			}
			return nil
		})
	}
	if x.Sandbox != "" && !x.Route.Reads() {
		x.usage.endWrite, err = g.Sandboxes.BeginWrite(x.Sandbox, x.Route.Has(engine.Builds))
	}
	return err
}

// clearSandbox is [sandbox.Manager.Clear].
func (g *Gateway) clearSandbox(ctx context.Context, name string, traces sandbox.Traces, vacated func()) error {
	parent := g.Policy.Current().LimitsOf(authz.QuotaOwner(name))
	if err := g.namespaces.Space(name).ClearSandbox(ctx, parent.Quota, traces.Builds, vacated); err != nil {
		return err
	}
	return g.Workloads.ForgetSandbox(ctx, name)
}

package proxy

import (
	"context"
	"net/http"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/namespace"
	"dockgate/proxy/ownfiles"
	"dockgate/proxy/workload"
	"dockgate/tls"
)

// judge decides on the user's view of a request under one snapshot of the policy, and leaves the
// plan for carrying it out. It only reads from the daemon.
func (g *Gateway) judge(x *exchange) (err error) {
	if err := g.choosePolicy(x); err != nil {
		return err
	}
	if x.rights != nil {
		x.Authorizer = x.rights
	}
	if err := g.resolve(x); err != nil {
		return err
	}
	if err := g.authorize(x); err != nil {
		return err
	}
	if err := g.admit(x); err != nil {
		return err
	}
	x.admitted = true
	if err := x.Missing(); err != nil { // only now, so that a 404 tells nothing to one who is refused
		return err
	}
	x.plan, err = x.scope.Prepare(x.ctx)
	return err
}

// choosePolicy sets the snapshot that decides the request, and refuses a caller who has no place under it.
func (g *Gateway) choosePolicy(x *exchange) error {
	x.policy = g.Policy.Latest()
	x.User = authz.User{Name: x.Identity.User, Groups: x.Identity.Groups}
	x.Authorizer = x.policy.Within(x.Identity.Bounds)
	return g.Logins.CheckPlace(x.ctx, x.policy, x.Identity)
}

// resolve picks the scope, and confines the request's names to it. Objects are otherwise looked up
// later, by the stage that needs them.
func (g *Gateway) resolve(x *exchange) error {
	defined, err := x.policy.NamespaceFor(x.User, x.Identity.Namespace)
	if x.rights != nil { // a member is in any namespace that it names, a personal one too
		defined, err = x.policy.LimitsOf(x.Identity.Namespace), nil
	}
	if err != nil {
		return engine.Errorf(http.StatusForbidden, "%v", err)
	}
	if err := x.checkParent(defined); err != nil {
		return err
	}
	if defined != nil {
		x.limits = defined
		x.Namespace = defined.Name
		x.scope = g.namespaces.Enter(defined, &x.Call)
	} else {
		x.scope = g.host.Enter(&x.Call)
		// With several managers, any may serve a Swarm-wide request and the look-ups that judge it.
		// All else stays on the primary, which is also where every namespace lives.
		if _, several := g.upstream.(*daemon.Managers); several && x.SwarmWide() {
			x.ctx = daemon.AnyManager(x.ctx)
		}
	}
	x.Objects = x.scope
	return x.scope.Resolve(x.ctx)
}

// recordUse is no part of judging, as a dry run's groups must not choose a real namespace's template.
func (g *Gateway) recordUse(x *exchange) {
	if x.limits == nil {
		return
	}
	if err := x.policy.RecordUse(x.limits); err != nil {
		g.log.Warn("cannot record a personal namespace's template; after a restart it has the default one until its next use", "error", err)
	}
}

// admit judges what the request asks of the host, and then its contents.
func (g *Gateway) admit(x *exchange) (err error) {
	defer x.traceStage("admission")(&err)
	call := &x.Call.Call
	if err := x.policy.Nodes.Admit(x.ctx, call); err != nil {
		return err
	}
	if err := x.ReadConnect(); err != nil {
		return err
	}
	if g.Workloads != nil {
		x.Sockets, err = g.Workloads.Find(x.ctx, &x.Call, x.policy)
	} else {
		err = workload.RefuseWishes(x.ctx, &x.Call, x.policy)
	}
	if err != nil {
		return err
	}
	if err := ownfiles.Find(x.ctx, &x.Call, x.scope); err != nil {
		return err
	}
	x.Grant, err = host.Check(x.ctx, call, x.Sockets)
	if err != nil {
		return err
	}
	if err := checkChanges(x.ctx, call); err != nil {
		return err
	}
	return x.policy.AdmissionPolicies.Admit(x.ctx, call)
}

// decide is judge for a request that will not be run, and so has its quota checked at once.
func (g *Gateway) decide(x *exchange) error {
	if err := g.judge(x); err != nil {
		return err
	}
	return x.scope.CheckQuota(x.ctx, x.plan)
}

// Verdict is a request that the gateway would carry out.
type Verdict struct {
	*authz.Call
	// InNamespace says that the gateway would map the request's names.
	InNamespace bool
	// HidesEnv says that the gateway would blank the environment values in the reply.
	HidesEnv bool
	// Grant holds the changes that the gateway would make to the request's binds.
	Grant *host.Grant
}

// Decide parses and judges r for caller exactly as if it had arrived, and carries nothing out.
// With a refusal, the Verdict says how far the request got.
func (g *Gateway) Decide(ctx context.Context, caller *tls.Identity, r *http.Request) (_ Verdict, err error) {
	x := g.newExchange(ctx, r)
	x.Identity = caller
	x.Request, err = engine.Parse(r)
	if err == nil {
		err = g.decide(x)
	}
	_, inNamespace := x.scope.(*namespace.Scope)
	return Verdict{Call: &x.Call.Call, InNamespace: inNamespace, HidesEnv: x.hideEnv, Grant: x.Grant}, err
}

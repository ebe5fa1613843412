package proxy

import (
	"context"
	"net/http"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/tls"
)

// decide runs the stages resolve, authorize and admit under one snapshot of the policy. It has
// no side effects.
func (g *Gateway) decide(x *exchange) error {
	x.policy = g.Policy.Latest()
	user := authz.User{Name: x.caller.User, Groups: x.caller.Groups}
	x.Call = authz.Call{Request: x.Request, User: user, Authorizer: x.policy.Chain, Daemon: g.Lookups, Recreates: x.Recreates}
	if err := g.resolve(x); err != nil {
		return err
	}
	if err := g.authorize(x); err != nil {
		return err
	}
	if err := x.Missing(); err != nil {
		return err
	}
	if err := g.admit(x); err != nil {
		return err
	}
	return x.Missing()
}

// Verdict is a request that the gateway would forward.
type Verdict struct {
	*authz.Call
	// HidesEnv says that the gateway would blank the environment values in the reply.
	HidesEnv bool
	// Grant holds the changes that the gateway would make to the request's binds.
	Grant *host.Grant
}

// Decide parses and judges r for caller exactly as if it had arrived, and forwards nothing.
// With a refusal, the Verdict says how far the request got.
func (g *Gateway) Decide(ctx context.Context, caller *tls.Identity, r *http.Request) (_ Verdict, err error) {
	x := &exchange{ctx: ctx, r: r, caller: caller}
	if x.Request, err = engine.Parse(r); err == nil {
		err = g.decide(x)
	}
	return Verdict{&x.Call, x.hideEnv, x.grant}, err
}

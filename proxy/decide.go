package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"dockgate/authz"
	"dockgate/authz/admission"
	"dockgate/engine"
	"dockgate/tls"
)

func (g *Gateway) parse(x *exchange) (err error) {
	if x.r.ContentLength < 0 || x.r.ContentLength > smallBody {
		if err := x.holdsBody.await(x.ctx, x.conn.account.largeBodies); err != nil {
			return err
		}
	}
	if x.r.ContentLength != 0 {
		_ = x.conn.SetReadDeadline(time.Now().Add(g.Limits.Body)) // fails only on a closed connection
	}
	if x.Request, err = engine.Parse(x.r); err != nil {
		return err
	}
	if x.r.ContentLength != 0 {
		_ = x.conn.SetReadDeadline(time.Time{})
	}
	if x.BodySize() <= smallBody { // it was chunked, or is an upload
		x.holdsBody.release()
	}
	if x.Route.Has(engine.Hijack) {
		// A client may close its sending side at once, which otherwise means that it left.
		x.ctx = context.WithoutCancel(x.ctx)
	}
	return nil
}

// decide runs the stages resolve, authorize and admit under one snapshot of the policy. It has
// no side effects.
func (g *Gateway) decide(x *exchange) error {
	x.policy = g.Policy.Latest()
	user := authz.User{Name: x.caller.User, Groups: x.caller.Groups}
	x.Call = authz.Call{Request: x.Request, User: user, Authorizer: x.policy.Chain, Daemon: g.Lookups}
	if err := g.resolve(x); err != nil {
		return err
	}
	g.place(x)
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

func (g *Gateway) authorize(x *exchange) error {
	if err := x.Authorize(x.ctx); err != nil || x.Route.Env == nil {
		if refusal, ok := errors.AsType[*engine.Error](err); ok && refusal.Status == http.StatusForbidden {
			refusal.Message += admission.BuildAdvice(x.ctx, &x.Call)
		}
		return err
	}
	target := x.Target()
	if target != nil && target.Kind == engine.Task {
		target = nil // the right is on services, and a task's name is not its service's
	}
	answer, err := x.Holds(x.ctx, x.Route.EnvNeed, target)
	x.hideEnv = !answer.Allowed()
	return err
}

// Verdict is a request that the gateway would forward.
type Verdict struct {
	*authz.Call
	// HidesEnv says that the gateway would blank the environment values in the reply.
	HidesEnv bool
	// Grant holds the changes that the gateway would make to the request's binds.
	Grant *admission.Grant
}

// Decide parses and judges r for caller exactly as if it had arrived, and forwards nothing.
// With a refusal, the Verdict says how far the request got.
func (g *Gateway) Decide(ctx context.Context, caller *tls.Identity, r *http.Request) (_ Verdict, err error) {
	x := &exchange{ctx: ctx, r: r, caller: caller}
	defer x.release()
	if x.Request, err = engine.Parse(r); err == nil {
		err = g.decide(x)
	}
	return Verdict{&x.Call, x.hideEnv, x.grant}, err
}

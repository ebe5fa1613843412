package proxy

import (
	"errors"
	"net/http"

	"dockgate/authz/host"
	"dockgate/engine"
)

// authorize asks the chain about each object that the request names, and then whether the reply
// may show environment values.
func (g *Gateway) authorize(x *exchange) error {
	if x.Route.Has(engine.Ends) {
		if allowed, err := g.authorizeRecreate(x); allowed || err != nil {
			return err
		}
	}
	err := x.Authorize(x.ctx)
	if refusal, ok := errors.AsType[*engine.Error](err); ok && refusal.Status == http.StatusForbidden {
		host.AddBuildAdvice(x.ctx, &x.Call.Call, refusal)
	}
	if err != nil || x.Route.Env == nil {
		return err
	}
	target := x.Target()
	if target != nil && target.Kind == engine.Task {
		target = nil // the right is on services, and a task's name is not its service's
	}
	answer, err := x.Holds(x.ctx, x.Route.EnvRight, target)
	x.hideEnv = !answer.Allowed()
	return err
}

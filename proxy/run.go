package proxy

import (
	"cmp"
	"errors"
	"net/http"

	"dockgate/engine"
)

// run carries out the plan, and returns the reply in the user's view as soon as its header is in.
func (g *Gateway) run(x *exchange) (*http.Response, error) {
	if err := g.countForwarded(x); err != nil {
		return nil, err
	}
	if err := g.followSandboxes(x); err != nil {
		return nil, err
	}
	release, err := x.scope.Reserve(x.ctx, x.plan)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := g.recordStart(x); err != nil {
		return nil, err
	}
	reply, err := x.plan.Run(x.ctx)
	if err != nil {
		return nil, err
	}
	x.seen.answered = true
	if err := cmp.Or(x.blankEnv(reply), x.addWarnings(reply)); err != nil {
		return nil, errors.Join(err, reply.Body.Close())
	}
	return reply, nil
}

// blankEnv hides the environment values in a reply from a caller without the right to see them.
func (x *exchange) blankEnv(reply *http.Response) error {
	if !x.hideEnv || reply.StatusCode != http.StatusOK {
		return nil
	}
	return x.Route.Env.EditReply(reply, engine.BlankEnv)
}

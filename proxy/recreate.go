package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"dockgate/authz"
	"dockgate/engine"
)

// recreateSteps are the rights, beside those of the create, without which a successor would
// lack the container's settings or never run.
var recreateSteps = []engine.Right{"get containers", "get containers/env", "update containers/start"}

// authorizeRecreate gives a second chance to a call that ends a container, and that lacks the
// route's own right. [engine.Recreate] allows it if the caller could then make the container
// again, so that an updater never loses one. It reports false if the route's own right decides.
func (g *Gateway) authorizeRecreate(x *exchange) (allowed bool, err error) {
	target := x.Target()
	own, err := x.Holds(x.ctx, x.Route.Right, target)
	if err != nil || own.Decision != authz.NoOpinion || own.Err != nil {
		return false, err
	}
	answer, err := x.Holds(x.ctx, engine.Recreate, target)
	if err != nil || !answer.Allowed() {
		return false, err
	}
	x.Record(answer)
	x.Recreates = true

	err = g.judgeSuccessor(x, target)
	if err == nil {
		return true, nil
	}
	cause := engine.AsError(err)
	if cause.Status >= http.StatusInternalServerError || cause.Status == http.StatusTooManyRequests {
		return false, err
	}
	return false, engine.Errorf(http.StatusForbidden,
		"User %q may end the container %q only to recreate it, and could not create it again: %s",
		x.User.Name, target.Name(), cause.Message)
}

// judgeSuccessor decides on a create of the container's like, and sends nothing.
func (g *Gateway) judgeSuccessor(x *exchange, target *engine.Ref) error {
	for _, right := range recreateSteps {
		if err := x.Require(x.ctx, right, target); err != nil {
			return err
		}
	}
	description, err := x.Objects.Describe(x.ctx, target)
	if description == nil { // a missing container gets its 404 later
		return err
	}
	create, err := createLike(x.ctx, target.Name(), description)
	if err != nil {
		return err
	}
	successor := g.newExchange(x.ctx, create)
	successor.Identity = x.Identity
	successor.Recreates = true
	successor.Request, err = engine.Parse(create)
	if err != nil {
		return err
	}
	if err := g.decide(successor); err != nil {
		for _, answer := range successor.Answers() {
			x.Record(answer)
		}
		return err
	}
	return nil
}

// createLike is the request that an updater makes of a container's inspect reply. It keeps every
// field, known or not, as the updater's own would.
func createLike(ctx context.Context, name string, description []byte) (*http.Request, error) {
	var old struct {
		Config          map[string]json.RawMessage
		HostConfig      json.RawMessage
		NetworkSettings struct{ Networks json.RawMessage }
	}
	if err := json.Unmarshal(description, &old); err != nil {
		return nil, err
	}
	fields := map[string]any{
		"HostConfig":       old.HostConfig,
		"NetworkingConfig": struct{ EndpointsConfig json.RawMessage }{old.NetworkSettings.Networks},
	}
	for key, value := range old.Config {
		fields[key] = value
	}
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	create, err := http.NewRequestWithContext(ctx, http.MethodPost, "/containers/create?name="+url.QueryEscape(name), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	create.Header.Set("Content-Type", "application/json")
	return create, nil
}

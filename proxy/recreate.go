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
// again, so that an updater never loses one. Otherwise the result is refusal.
func (g *Gateway) authorizeRecreate(x *exchange, refusal error) error {
	last := len(x.Answers) - 1
	if last < 0 || x.Answers[last].Decision != authz.NoOpinion || x.Answers[last].Err != nil {
		return refusal
	}
	target := x.Target()
	answer, err := x.Holds(x.ctx, engine.Recreate, target)
	if err != nil {
		return err
	}
	if !answer.Allowed() {
		return refusal
	}
	x.Answers[last], x.Recreates = answer, true

	err = g.judgeSuccessor(x, target)
	if err == nil {
		return nil
	}
	cause := engine.AsError(err)
	if cause.Status >= http.StatusInternalServerError || cause.Status == http.StatusTooManyRequests {
		return err
	}
	return engine.Errorf(http.StatusForbidden, "User %q may end the container %q only to recreate it, and could not create it again: %s",
		x.User.Name, target.Name(), cause.Message)
}

// judgeSuccessor decides on a create of the container's like, and sends nothing.
func (g *Gateway) judgeSuccessor(x *exchange, target *engine.Ref) error {
	for _, right := range recreateSteps {
		if err := x.Require(x.ctx, right, target); err != nil {
			return err
		}
	}
	object, err := x.Daemon.Resolve(x.ctx, target)
	if err != nil || object == nil { // a missing container gets its 404 later
		return err
	}
	description := []byte(object.JSON)
	if x.AsInspected != nil {
		if description, err = x.AsInspected(x.ctx, target, description); err != nil {
			return err
		}
	}
	create, err := createLike(x.ctx, target.Name(), description)
	if err != nil {
		return err
	}
	successor := &exchange{ctx: x.ctx, r: create, caller: x.caller}
	if successor.Request, err = engine.Parse(create); err != nil {
		return err
	}
	successor.Recreates = true
	if err = g.decide(successor); err != nil {
		x.Answers = append(x.Answers, successor.Answers...)
	}
	return err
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

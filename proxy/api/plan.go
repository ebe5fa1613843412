package api

import (
	"context"
	"errors"
	"net/http"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Plan is how one request is carried out. Making one has no effect. [Plan.Run] takes its steps, and
// on a connection that is taken over, the gateway then calls Join or Serve.
type Plan struct {
	// Request is the daemon's view of the request.
	Request *engine.Request
	// Adds is what counts against the quota.
	Adds []Addition
	// Name is what the gateway calls a new object that the client did not name.
	Name string
	// Warnings say what the client may not expect of the plan.
	Warnings []string
	// MustFinish keeps the plan running when its client leaves, as the daemon's part would.
	MustFinish bool

	// Before makes what the call needs, such as a network or a socket.
	Before []func(ctx context.Context) error
	// Call does the work and returns the reply. At first it sends Request to the daemon.
	Call engine.Send
	// After completes the work, whatever the status of the reply.
	After []ReplyStep
	// Cleanup runs last, even after a failure.
	Cleanup []func()

	// Show puts the reply in the user's view.
	Show []ReplyStep
	// Join, if set, takes the place of copying bytes once the daemon has taken the connection over.
	// It closes client.
	Join func(client, upstream daemon.Duplex) error
	// Serve, if set, gets the connection after a 101 that Call made without the daemon. It closes client.
	Serve func(client Client) error
}

// Client is a caller's connection that no longer speaks HTTP.
type Client interface {
	daemon.Duplex
	// Closed is closed with the connection, as when its user is revoked.
	Closed() <-chan struct{}
	// AwaitHangUp, after the end of the input, waits until the caller has stopped reading too.
	AwaitHangUp()
}

// ReplyStep reads or changes a reply.
type ReplyStep func(ctx context.Context, reply *http.Response) error

// Addition is an object that a plan creates. One that exists is not counted twice.
type Addition struct {
	Kind engine.Kind
	// Address is its stored name or ID, or empty for one that is certainly new.
	Address string
}

// NewPlan returns the plan that just forwards the request, with addresses in place of its names.
// An object that is looked up later than this is not addressed by its ID.
func (c *Call) NewPlan() (*Plan, error) {
	bound, err := c.Bind()
	if err != nil {
		return nil, err
	}
	plan := &Plan{Request: bound}
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		if c.Grant.PlainFilesOnly() && plan.Request.Upload != nil {
			return c.sendPlainFiles(ctx, plan.Request)
		}
		return c.Send(ctx, plan.Request)
	}
	return plan, nil
}

// Run carries the plan out, and returns the reply in the user's view.
func (p *Plan) Run(ctx context.Context) (*http.Response, error) {
	if p.MustFinish {
		ctx = context.WithoutCancel(ctx)
	}
	defer func() {
		for _, step := range p.Cleanup {
			step()
		}
	}()
	for _, step := range p.Before {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	reply, err := p.Call(ctx)
	if err != nil {
		return nil, err
	}
	for _, steps := range [][]ReplyStep{p.After, p.Show} {
		for _, step := range steps {
			if err := step(ctx, reply); err != nil {
				return nil, errors.Join(err, reply.Body.Close())
			}
		}
	}
	return reply, nil
}

// Package portforward serves POST /containers/NAME/portforward, which the daemon does not have. It
// carries TCP or UDP to a port that the container publishes, by way of a helper in the host's
// network, or directly if the gateway is there too. Package wire has the protocol.
package portforward

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"

	docker "github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/api"
	"dockgate/proxy/events"
	"dockgate/proxy/helper"
	"dockgate/proxy/portforward/wire"
)

// forward is one request.
type forward struct {
	helpers *helper.Runner
	events  *events.Hub
	lookups *daemon.Client
	// id is the container's, and name is what the user called it.
	id, name string
	port     wire.Port
	target   published
}

// Prepare is the route's handler in every scope. It finds the published port, and returns the plan that connects to it.
func Prepare(ctx context.Context, call *api.Call, helpers *helper.Runner, hub *events.Hub) (*api.Plan, error) {
	port, err := wire.ParsePort(call.Query.Get(wire.PortParameter))
	if err != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "the parameter %q: %v", wire.PortParameter, err)
	}
	ref := call.Target()
	container, err := call.Objects.Lookup(ctx, ref)
	if err != nil {
		return nil, err
	}
	if container == nil {
		return nil, ref.Missing
	}
	one := &forward{helpers: helpers, events: hub, lookups: call.Daemon, id: container.ID, name: ref.Typed, port: port}
	one.target, err = findPublished(container.JSON, one.name, port)
	if err != nil {
		return nil, err
	}
	plan, err := call.NewPlan()
	if err != nil {
		return nil, err
	}
	Carry(plan, "a forwarded connection", one.open)
	return plan, nil
}

func (f *forward) open(ctx context.Context, end func()) (Stream, error) {
	// A TCP connection stays with the socket that accepted it. Datagrams go to whoever has the port next.
	if f.port.Protocol == wire.UDP {
		if err := f.whenPortsChange(ctx, end); err != nil {
			return nil, err
		}
	}
	stream, err := f.reach(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.confirm(ctx); err != nil {
		_ = stream.Close() // nothing was sent on it
		return nil, err
	}
	return stream, nil
}

// reach has the helper connect to the port, unless it says that the gateway can. It is asked each
// time, as only it knows where the daemon is now.
func (f *forward) reach(ctx context.Context) (Stream, error) {
	to := destination{Protocol: f.port.Protocol, Address: f.target.address, From: ownNetwork()}
	stream, err := f.helpers.Open(ctx, Job, "", to)
	if err != nil {
		return nil, err
	}
	var answer [1]byte
	if _, err := io.ReadFull(stream, answer[:]); err != nil {
		return nil, f.explain(stream.Wait(nil))
	}
	if answer[0] == connected {
		return stream, nil
	}
	_ = stream.Close() // it has said all
	conn, err := dial(ctx, to)
	if err != nil {
		return nil, engine.Errorf(http.StatusBadGateway, "cannot forward %s: %v", f.port, err)
	}
	return newDirectStream(conn.(*net.TCPConn)), nil
}

// explain words the helper's failure to connect.
func (f *forward) explain(cause error) error {
	failure := &engine.Error{Status: http.StatusBadGateway, Message: "cannot forward " + f.port.String() + ": "}
	if refused, ok := errors.AsType[*helper.JobError](cause); ok {
		failure.Message += refused.Message
	} else {
		failure.Message += "the connection was cut off; try again"
		failure.Cause = cause
	}
	return failure
}

// confirm checks that the container held the port throughout the connecting. It comes before any
// data, as the port may have passed to another container or program since the look-up.
func (f *forward) confirm(ctx context.Context) error {
	description, err := f.lookups.Inspect(ctx, engine.Container, f.id)
	if err != nil {
		return err
	}
	now, err := findPublished(description, f.name, f.port)
	if err == nil && now != f.target {
		return engine.Errorf(http.StatusConflict, "cannot forward %s: the ports of the container %q have just changed; try again", f.port, f.name)
	}
	return err
}

// whenPortsChange calls end when the container stops, or joins or leaves a network, and when the
// daemon's events no longer arrive.
func (f *forward) whenPortsChange(ctx context.Context, end func()) error {
	request, err := engine.ParseTarget(http.MethodGet, &url.URL{Path: "/events"})
	if err != nil {
		return err
	}
	changes, err := f.events.Open(ctx, request, f.portChange, nil) //nolint:bodyclose // The goroutine closes it.
	if err != nil {
		return err
	}
	go func() {
		defer changes.Body.Close()
		_, _ = changes.Body.Read(make([]byte, 1)) // an error counts as a change
		end()
	}()
	return nil
}

// portChange is an [events.View].
func (f *forward) portChange(event *events.Event) (*events.Event, error) {
	died := event.Type == docker.ContainerEventType && event.Action == docker.ActionDie && event.Actor.ID == f.id
	moved := event.Type == docker.NetworkEventType && event.Actor.Attributes["container"] == f.id
	if died || moved {
		return event, nil
	}
	return nil, nil
}

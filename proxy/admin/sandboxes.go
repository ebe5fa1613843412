package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"dockgate/engine"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/sandbox"
)

type sandboxes struct{ *sandbox.Manager }

// Sandboxes returns the calls of `dockgate sandbox`. A sandbox or a container's socket may make them too,
// as what they open has no more than they have.
func Sandboxes(manager *sandbox.Manager) []Endpoint {
	const path = connectwire.SandboxesPath
	s := sandboxes{manager}
	return []Endpoint{
		{Method: http.MethodPost, Path: path, Right: engine.CreateSandboxes, Delegable: true, Unmetered: true, Serve: s.open},
		{Method: http.MethodGet, Path: connectwire.HoldPath, Delegable: true, Lasts: true, Serve: s.hold},
		{Method: http.MethodDelete, Path: path, Delegable: true, Unmetered: true, Serve: s.end},
	}
}

func (s sandboxes) open(_ context.Context, call *Call) (any, error) {
	if !call.Confined {
		return nil, sandbox.NeedsNamespace(call.User.Name)
	}
	var asked connectwire.SandboxRequest
	if err := call.Decode(&asked); err != nil {
		return nil, err
	}
	if longest := int64((connectwire.MaxTTL + connectwire.WindUp).Seconds()); asked.Seconds <= 0 || asked.Seconds > longest {
		return nil, engine.Errorf(http.StatusBadRequest, "a sandbox lasts from 1 to %d seconds", longest)
	}
	bounds := call.Identity.Bounds
	if asked.Role != "" {
		snapshot, err := call.Policy()
		if err == nil {
			err = snapshot.CheckRole(call.Namespace, asked.Role)
		}
		if err != nil {
			return nil, err
		}
		bounds = bounds.WithRoles(asked.Role)
		call.Annotate("dockgate/role", asked.Role)
	}
	name, err := sandbox.NewName(cmp.Or(bounds.Sandbox, call.Namespace))
	if err != nil {
		return nil, err
	}
	call.Annotate("dockgate/sandbox", name)
	return connectwire.Sandbox{Name: name}, s.OpenForClient(name, call.User.Name, bounds.Roles, time.Duration(asked.Seconds)*time.Second)
}

// hold keeps the sandbox for as long as the call lasts, and tells the client if it ends first.
func (s sandboxes) hold(ctx context.Context, call *Call) (any, error) {
	var reply http.ResponseWriter
	reason, err := s.Hold(ctx, call.User.Name, call.Identity.Bounds, call.Name, func() {
		reply = call.Stream()
		_ = http.NewResponseController(reply).Flush() // a client that has left ends ctx
	})
	if reason == "" {
		return nil, err
	}
	return nil, json.NewEncoder(reply).Encode(connectwire.SandboxEnd{Reason: reason})
}

func (s sandboxes) end(ctx context.Context, call *Call) (any, error) {
	return connectwire.Sandbox{Name: call.Name}, s.Close(ctx, call.User.Name, call.Identity.Bounds, call.Name)
}

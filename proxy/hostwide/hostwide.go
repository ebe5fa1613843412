// Package hostwide is the scope of callers who act in no namespace. They see the daemon as it is,
// so most of their requests are forwarded unchanged.
package hostwide

import (
	"context"
	"encoding/json"
	"net/http"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/build/mediator"
	"dockgate/proxy/events"
	"dockgate/proxy/helper"
	"dockgate/proxy/images"
	"dockgate/proxy/sites"
)

// Host holds what all host-wide requests share.
type Host struct {
	// Sites lists what namespaces publish through a shared reverse proxy.
	Sites   func(context.Context) ([]sites.Site, error)
	Images  *images.Store
	Events  *events.Hub
	Builds  *mediator.Mediator
	Helpers *helper.Runner
}

// Scope is one host-wide request. It implements [api.Scope].
type Scope struct {
	api.DaemonObjects
	host *Host
	call *api.Call
}

// Enter starts a host-wide request.
func (h *Host) Enter(call *api.Call) *Scope {
	return &Scope{DaemonObjects: api.DaemonObjects{Lookups: call.Daemon}, host: h, call: call}
}

// Resolve implements [api.Scope]. Each name is its own address.
func (s *Scope) Resolve(context.Context) error { return nil }

// Describe implements [authz.Objects].
func (s *Scope) Describe(ctx context.Context, ref *engine.Ref) (json.RawMessage, error) {
	description, err := s.DaemonObjects.Describe(ctx, ref)
	if description == nil || ref.Kind != engine.Container && ref.Kind != engine.Exec {
		return description, err
	}
	return s.call.ShowContainer(description, description)
}

// Prepare implements [api.Handler].
func (s *Scope) Prepare(ctx context.Context) (*api.Plan, error) {
	if prepare := handlers[s.call.Route]; prepare != nil {
		return prepare(s, ctx)
	}
	return s.call.NewPlan()
}

// CheckQuota implements [api.Scope]. The host has none.
func (s *Scope) CheckQuota(context.Context, *api.Plan) error { return nil }

// Reserve implements [api.Scope]. It keeps a request that names an image apart from the pushes
// that use the same tag for a moment.
func (s *Scope) Reserve(ctx context.Context, _ *api.Plan) (release func(), err error) {
	return s.host.Images.UseNamed(ctx, s.call.Request, true)
}

// Mirror implements [api.Scope]. Every host-wide user could mount one that belonged to no namespace.
func (s *Scope) Mirror(context.Context) (*api.Mirror, error) {
	return nil, engine.Errorf(http.StatusBadRequest, "User %q is host-wide, so a bind's path is read on the server: `dockgate connect` "+
		"mirrors files only into a namespace. An administrator can issue a certificate for one: dockgate user add NAME", s.call.User.Name)
}

// Text implements [api.Scope].
func (s *Scope) Text(message string) string { return message }

package api

import (
	"context"
	"encoding/json"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// DaemonObjects is the [authz.Objects] of a caller who sees the daemon as it is. Both scopes build on it.
type DaemonObjects struct{ Lookups *daemon.Client }

// Lookup implements [authz.Objects].
func (d DaemonObjects) Lookup(ctx context.Context, ref *engine.Ref) (*engine.Object, error) {
	if ref.Object != nil || ref.Missing != nil {
		return ref.Object, nil //nolint:nilerr // Missing is reported once the request is admitted.
	}
	object, err := d.Lookups.Find(ctx, ref.Kind, ref.Address)
	names := []string{ref.Typed}
	switch {
	case err == nil:
		ref.Object = object
		ref.Address = object.Address
		names = object.Names
	case !engine.IsNotFound(err):
		return nil, err
	case ref.Intent == engine.Existing:
		ref.Missing = err
	}
	if ref.Names == nil {
		ref.Names = names
	}
	return object, nil
}

// Describe implements [authz.Objects].
func (d DaemonObjects) Describe(ctx context.Context, ref *engine.Ref) (json.RawMessage, error) {
	object, err := d.Lookup(ctx, ref)
	if object == nil {
		return nil, err
	}
	return object.JSON, nil
}

// Pin implements [authz.Objects].
func (DaemonObjects) Pin(ref *engine.Ref) { ref.Address = ref.Object.ID }

// Borrows implements [authz.Objects]: nothing is borrowed, as all is the host's own.
func (DaemonObjects) Borrows(context.Context, engine.Kind, string) bool { return false }

// UsesHostPorts implements [authz.Objects].
func (DaemonObjects) UsesHostPorts(context.Context, engine.PortRange) bool { return true }

// DefaultNetwork implements [authz.Objects].
func (DaemonObjects) DefaultNetwork() string { return "bridge" }

// Decode looks ref up, and decodes the daemon's description of it. It returns nil if there is no such object.
func Decode[T any](ctx context.Context, call *Call, ref *engine.Ref) (*T, error) {
	object, err := call.Objects.Lookup(ctx, ref)
	if object == nil {
		return nil, err
	}
	description := new(T)
	return description, json.Unmarshal(object.JSON, description)
}

package namespace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/images"
)

// Scope is one request in a namespace. It implements [api.Scope].
type Scope struct {
	Space
	*api.Call
	limits *policy.Namespace

	// invalid is the daemon's answer to a name that it would refuse, which the stored form would
	// hide from it. The client gets it once the request is admitted.
	invalid error
	// unverified is the container of an inspect, if it may be a name or an ID and is not looked up yet.
	unverified *engine.Ref
	// hostPorts holds the answers about the ports that a create publishes.
	hostPorts  map[engine.PortRange]authz.Answer
	imageScope *images.Scope
}

// Enter starts a request in the namespace, or in the call's sandbox there.
func (m *Manager) Enter(namespace *policy.Namespace, call *api.Call) *Scope {
	s := &Scope{Space: m.Space(cmp.Or(call.Sandbox, namespace.Name)), Call: call, limits: namespace}
	s.imageScope = m.imageStore.Enter(images.Namespace(s.name), call, s)
	return s
}

// Resolve implements [api.Scope]. It also applies the namespace's defaults, so that admission
// judges what will run.
func (s *Scope) Resolve(ctx context.Context) error {
	if handlers[s.Route] == nil {
		return s.hostWideOnly()
	}
	s.applyDefaults()
	for _, ref := range s.Refs {
		if err := kindOf(ref.Kind).resolve(s, ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

func (s *Scope) hostWideOnly() error {
	if target := s.Target(); target != nil && s.Route.Inspects() {
		// "docker inspect" tries each kind in turn, and stops at anything but a 404.
		return engine.Errorf(http.StatusNotFound, "no such object: %s", target.Typed)
	}
	return engine.Errorf(http.StatusForbidden, "User %q cannot call %s %s in the namespace %q: it concerns the whole host.\n"+
		"To read it, an administrator can issue another certificate: dockgate user add NAME --host-wide --role view\n"+
		"A host-wide role that can write can lead to root on the host.",
		s.User.Name, s.Route.Method, s.Path, s.name)
}

// reject keeps the first reason that a name is invalid.
func (s *Scope) reject(err error) {
	if s.invalid == nil {
		s.invalid = err
	}
}

func (s *Scope) daemonObjects() api.DaemonObjects { return api.DaemonObjects{Lookups: s.lookups} }

// Lookup implements [authz.Objects].
func (s *Scope) Lookup(ctx context.Context, ref *engine.Ref) (*engine.Object, error) {
	if ref == s.unverified {
		if err := s.verify(ctx); err != nil {
			return nil, err
		}
	}
	object, err := s.daemonObjects().Lookup(ctx, ref)
	if s.isBridge(ref) {
		ref.Missing = nil // it is made on first use
	}
	return object, err
}

// Describe implements [authz.Objects].
func (s *Scope) Describe(ctx context.Context, ref *engine.Ref) (json.RawMessage, error) {
	object, err := s.Lookup(ctx, ref)
	if object == nil {
		return nil, err
	}
	inspect := *s.Call
	inspect.Request = &engine.Request{Route: kindOf(ref.Kind).inspect}
	described, err := s.Enter(s.limits, &inspect).newMapper(ctx).document(nil, object.JSON)
	if errors.Is(err, engine.ErrOmit) {
		return nil, missing(ref.Kind, ref.Typed)
	}
	return described, err
}

// Pin implements [authz.Objects].
func (s *Scope) Pin(ref *engine.Ref) { s.daemonObjects().Pin(ref) }

// Borrows implements [authz.Objects]. A grant on every name still covers nothing that a namespace made.
func (s *Scope) Borrows(ctx context.Context, kind engine.Kind, stored string) bool {
	anonymous := kind == engine.Volume && engine.IsFullID(stored)
	return ownerOf(stored) == "" && !anonymous && s.mayBorrow(ctx, kind, stored).Allowed()
}

// Prepare implements [api.Handler].
func (s *Scope) Prepare(ctx context.Context) (*api.Plan, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	return handlers[s.Route](s, ctx)
}

// forward is the handler of a route that needs only its names mapped, and the start of every other.
func (s *Scope) forward(context.Context) (*api.Plan, error) {
	plan, err := s.NewPlan()
	if err != nil {
		return nil, err
	}
	plan.Show = append(plan.Show, s.show)
	return plan, nil
}

// answer is the plan of a request that the gateway answers itself, with the JSON of what work returns.
func (s *Scope) answer(ctx context.Context, work func(context.Context) (any, error)) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		result, err := work(ctx)
		if err != nil {
			return nil, err
		}
		return engine.NewReply(http.StatusOK, result)
	}
	return plan, nil
}

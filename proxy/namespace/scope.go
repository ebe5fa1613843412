// Package namespace makes one daemon look like many. The stored name is the ownership: in the
// namespace alice, the container, volume or network "web" is "ns-alice__web" on the daemon.
// A [Scope] takes one request through that mapping and back; nothing is stored anywhere else.
package namespace

import (
	"context"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/keylock"
	"dockgate/proxy/events"
	"dockgate/proxy/images"
)

// Manager holds what the requests of all namespaces share.
type Manager struct {
	// lookups reads as the look-up user. daemon does what an allowed request implies, such as
	// the removals of a prune.
	lookups, daemon *daemon.Client
	events          *events.Hub
	images          *images.Store
	// owners maps the IDs of containers and anonymous volumes to namespaces, for events that
	// come after the object is gone. It never decides a request.
	owners *lru.Cache[string, string]
	// locks has a key for each namespace's quota and bridge, and for each ID whose owner is being looked up.
	locks keylock.Table
}

// NewManager makes a Manager. hub may be nil if it serves no requests.
func NewManager(lookups, daemon *daemon.Client, hub *events.Hub, work *journal.Journal) *Manager {
	owners, _ := lru.New[string, string](1 << 16) // fails only for a size below 1
	return &Manager{lookups: lookups, daemon: daemon, events: hub, images: images.NewStore(lookups, daemon, hub, work), owners: owners}
}

// Scope is one request in a namespace. Its methods are the namespace's part of each stage, in order.
type Scope struct {
	Space
	*authz.Call
	limits *policy.Namespace
	route  handler

	anonymous []string // the targets of the anonymous volumes that a create adds
	narrow    narrowing
	image     imageRequest
	quota     charge
}

// Enter starts a request in the namespace.
func (m *Manager) Enter(namespace *policy.Namespace, call *authz.Call) *Scope {
	return &Scope{Space: m.Space(namespace.Name), Call: call, limits: namespace}
}

// handler is what a route needs beyond the mapping of its fields and fields.
type handler struct {
	// admit runs once the request is authorized and admitted, and has no side effects.
	admit func(*Scope, context.Context) error
	// rewrite runs after the stored names are bound, and has no side effects.
	rewrite func(*Scope, context.Context) error
	// forward takes the place of sending the request as it is.
	forward func(*Scope, context.Context, engine.Send) (*http.Response, error)
	// undo takes back a request that counts against the quota, given the daemon's answer.
	undo func(*Scope, context.Context, stub) error
}

// handlers is keyed by Route.Right, or by the path of a route with no resource. A route with no
// row is served only if it is a call on one container, volume or network, which its name confines.
var handlers = map[string]handler{
	"/_ping":   {},
	"/version": {},
	"/info":    {forward: (*Scope).info},

	"watch events":            {forward: (*Scope).watch},
	"get system/df":           {forward: (*Scope).diskUsage},
	"create system/login":     {},
	"create builds":           {forward: (*Scope).build},
	"delete builds":           {},
	"deletecollection builds": {forward: (*Scope).pruneNoCache},

	"list containers":             {rewrite: (*Scope).narrowContainers},
	"get containers":              {forward: (*Scope).inspectContainer},
	"create containers":           {admit: (*Scope).admitContainer, rewrite: (*Scope).rewriteContainer, forward: (*Scope).withBridge, undo: (*Scope).undoCreate},
	"update containers":           {admit: (*Scope).admitUpdate, undo: (*Scope).undoUpdate},
	"update containers/rename":    {forward: (*Scope).rename},
	"delete containers":           {forward: (*Scope).removeContainer},
	"deletecollection containers": {forward: (*Scope).pruneContainers},

	"list volumes":             {rewrite: (*Scope).narrowByName},
	"create volumes":           {admit: (*Scope).admitVolume, rewrite: (*Scope).labelVolume, undo: (*Scope).undoCreate},
	"deletecollection volumes": {forward: (*Scope).pruneVolumes},

	"list networks":             {rewrite: (*Scope).narrowNetworks, forward: (*Scope).listNetworks},
	"get networks":              {forward: (*Scope).withBridge},
	"create networks":           {admit: (*Scope).admitNetwork, rewrite: (*Scope).refuseDuplicates, undo: (*Scope).undoCreate},
	"delete networks":           {admit: (*Scope).keepBridge},
	"update networks/connect":   {rewrite: (*Scope).aliasEndpoint, forward: (*Scope).withBridge},
	"deletecollection networks": {forward: (*Scope).pruneNetworks},

	"list images":             {rewrite: (*Scope).narrowImages, forward: (*Scope).listImages},
	"get images":              {forward: (*Scope).describeImage},
	"get images/history":      {},
	"get images/attestations": {},
	"get images/search":       {},
	"get images/distribution": {},
	"get images/save":         {forward: (*Scope).saveImages},
	"create images/pull":      {forward: (*Scope).pullImage},
	"create images/push":      {admit: (*Scope).admitPush, forward: (*Scope).pushImage},
	"create images/tag":       {forward: (*Scope).tagImage},
	"create images/load":      {forward: (*Scope).loadImages},
	"create images/import":    {forward: (*Scope).importImage},
	"create images/commit":    {forward: (*Scope).commitImage},
	"delete images":           {admit: (*Scope).keepPlatforms, forward: (*Scope).removeImage},
	"deletecollection images": {forward: (*Scope).pruneImages},
}

// Resolve points each name in the request at the namespace's own object, and applies the
// namespace's defaults, so that admission judges what will run.
func (s *Scope) Resolve(ctx context.Context) error {
	key := string(s.Route.Right)
	if s.Route.Resource == "" {
		key = s.Route.Path
	}
	route, served := handlers[key]
	target := s.Target()
	if !served && (target == nil || kinds[target.Kind].missing == "" || target.Kind == engine.Image) {
		return s.hostWideOnly(target)
	}
	s.route, s.Prefix = route, s.prefix
	if body, ok := s.Body.(*engine.ContainerCreate); ok {
		s.applyDefaults(&body.HostConfig.Resources)
	}
	for _, ref := range s.Refs {
		if err := s.resolve(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

func (s *Scope) hostWideOnly(target *engine.Ref) error {
	if target != nil && s.Route.Verb == "get" && s.Route.Subresource == "" {
		// "docker inspect" tries each kind in turn, and stops at anything but a 404.
		return engine.Errorf(http.StatusNotFound, "no such object: %s", target.Typed)
	}
	return engine.Errorf(http.StatusForbidden, "User %q cannot call %s %s in the namespace %q: it concerns the whole host.\n"+
		"To read it, an administrator can issue another certificate: dockgate user add NAME --host-wide --role view\n"+
		"A host-wide role that can write can lead to root on the host.",
		s.User.Name, s.Route.Method, s.Path, s.name)
}

// Admit checks the request against the namespace's quota and its own rules.
func (s *Scope) Admit(ctx context.Context) error {
	if target := s.Target(); target != nil && target.Borrowed && !s.Route.Reads() && s.Route.Subresource == "" {
		return engine.Errorf(http.StatusForbidden, "%s %q belongs to the host: the namespace %q may use it, but not change or remove it", target.Kind, target.Typed, s.name)
	}
	if s.route.admit == nil {
		return nil
	}
	return s.route.admit(s, ctx)
}

// Rewrite completes the request for the daemon. Call it after Request.Bind.
func (s *Scope) Rewrite(ctx context.Context) error {
	if s.route.rewrite == nil {
		return nil
	}
	return s.route.rewrite(s, ctx)
}

// Forward carries the request out. Most routes just send it.
func (s *Scope) Forward(ctx context.Context, send engine.Send) (*http.Response, error) {
	if s.quota.demand != nil {
		return s.forwardCounted(ctx, send)
	}
	return s.carryOut(ctx, send)
}

func (s *Scope) carryOut(ctx context.Context, send engine.Send) (*http.Response, error) {
	if s.route.forward == nil {
		return send(ctx)
	}
	return s.route.forward(s, ctx, send)
}

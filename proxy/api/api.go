// Package api holds what the gateway's stages and the handlers of routes agree on.
//
// A request acts in one [Scope]: the whole host, or a namespace. Once it has been judged, the
// scope's [Handler] for its route prepares a [Plan], and the gateway runs that plan.
package api

import (
	"context"
	"net/http"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/hostpath"
	"dockgate/tls"
)

// Scope is where one request acts. It maps the user's view to the daemon's and back.
// The packages hostwide and namespace each implement it. Its methods are in the order of the stages.
type Scope interface {
	authz.Objects
	// Resolve gives each name in the request an address that reaches only what the scope holds.
	// It refuses a route that the scope does not serve.
	Resolve(ctx context.Context) error
	// Handler is the one for the request's route.
	Handler
	// CheckQuota refuses a plan that adds more than the scope has room for. It reserves nothing.
	CheckQuota(ctx context.Context, plan *Plan) error
	// Reserve waits until the plan may run, and checks the quota. The room is the plan's until release.
	Reserve(ctx context.Context, plan *Plan) (release func(), err error)
	// Mirror returns the caller's mirror for the machine that the request names, or says why there can be none.
	Mirror(ctx context.Context) (*Mirror, error)
	// Text puts a message of the daemon's in the user's view.
	Text(message string) string
}

// Handler is all that one route does in one scope.
type Handler interface {
	// Prepare decides how an admitted request is carried out, or refuses it. It only reads.
	Prepare(ctx context.Context) (*Plan, error)
}

// Call is a request as scopes and handlers get it. Its Request is the user's view: once a namespace's
// defaults are in it, nothing changes it.
type Call struct {
	authz.Call
	Gateway
	// Identity is the authenticated caller.
	Identity *tls.Identity
	// Sandbox, if set, holds the request's objects in the place of its Namespace, which is that sandbox's parent.
	Sandbox string
	// Grant holds the terms on which the request's binds were admitted.
	Grant *host.Grant
	// HostPaths makes the missing folders of those binds.
	HostPaths *hostpath.Preparer
	// OwnPorts are the TCP ports that the gateway listens on, on the daemon's host.
	OwnPorts []uint16
	// Sockets is nil for a gateway that gives containers no sockets.
	Sockets Sockets
	// Connect is nil unless the request is a create or a mirror's stream that comes through "dockgate connect".
	Connect *Connect
	// AdmitBuild, if set, refuses a build for which there is no disk space. It lasts until ctx ends, or cancel is called.
	AdmitBuild func(ctx context.Context, cancel context.CancelCauseFunc) error
	// OwnFiles is nil unless the request has OwnSources.
	OwnFiles OwnFiles
}

// OwnFiles is the binds of one create whose sources are the caller's own files.
type OwnFiles interface {
	// Place changes the plan so that each is mounted from the volume that holds it.
	Place(plan *Plan)
}

// Gateway is what the gateway does for a request's handler.
type Gateway interface {
	// Send makes the call to the daemon that a plan's request describes. It returns as soon as the
	// reply's header is in.
	Send(ctx context.Context, request *engine.Request) (*http.Response, error)
	// Judge runs a check for work that is under way, such as a build, under the policy of that
	// moment. Its answers go into the audit log.
	Judge(check func(*authz.Call) error) error
	// Latest is the request's Checker, but it asks the policy of the moment each time.
	Latest() *authz.Checker
	// RecordBuild gives a build within a tunnel audit events of its own. After an error it must not go ahead.
	RecordBuild(tags []string) (end func(error), err error)
}

// Sockets is the Docker sockets that one request mounts.
type Sockets interface {
	host.Sockets
	// Place changes the plan of a create so that the container gets a socket of the gateway's.
	Place(ctx context.Context, plan *Plan) error
	// Link does what a create left for the start of a container with these mounts.
	Link(ctx context.Context, mounts []container.MountPoint) error
}

// Package proxy is the gateway: it accepts connections, takes each request through the stages in
// [Gateway.serve], and forwards what passes them all.
package proxy

import (
	"context"
	"log/slog"
	"net"
	"net/http"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/plugin"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
	"dockgate/proxy/events"
	"dockgate/proxy/helper"
	"dockgate/proxy/hostpath"
	"dockgate/proxy/namespace"
	"dockgate/proxy/workload"
	"dockgate/tls"
)

// Gateway decides requests and forwards them to one daemon. Make one with [New].
type Gateway struct {
	// Policy must be set before the first request.
	Policy *policy.Store
	// Lookups makes the gateway's own reads, as the look-up user.
	Lookups *daemon.Client
	Limits  Limits
	// Workloads, if set, gives containers sockets of the gateway in place of the daemon's.
	Workloads *workload.Workloads
	Observers

	upstream   http.RoundTripper
	journal    *journal.Journal
	log        *slog.Logger
	events     *events.Hub
	helpers    *helper.Runner
	namespaces *namespace.Manager
	hostPaths  *hostpath.Preparer
	builds     buildkit.Service
	stages     classic.Cache
}

// New makes a gateway to daemon whose own reads are authorized under the name lookupUser.
// Work of several daemon calls is recorded in work.
func New(upstream http.RoundTripper, lookupUser string, work *journal.Journal, log *slog.Logger) *Gateway {
	g := &Gateway{upstream: upstream, journal: work, log: log, Limits: DefaultLimits, events: &events.Hub{Daemon: upstream}}
	g.Lookups = &daemon.Client{Transport: &lookups{gateway: g, user: authz.User{Name: lookupUser}}, Resolver: net.DefaultResolver}
	g.helpers = helper.NewRunner(upstream, work, log)
	g.namespaces = namespace.NewManager(g.Lookups, &daemon.Client{Transport: upstream}, g.events, work)
	g.hostPaths = hostpath.NewPreparer(&daemon.Client{Transport: upstream}, work)
	return g
}

// exchange is one request on its way through the stages.
type exchange struct {
	authz.Call
	ctx     context.Context
	w       http.ResponseWriter
	r       *http.Request
	conn    *conn
	caller  *tls.Identity
	policy  *policy.Snapshot
	review  *plugin.Review
	sockets *workload.Plan // nil without Workloads
	grant   *host.Grant
	scope   *namespace.Scope // nil for a host-wide request
	// builder is set for a build that the gateway mediates.
	builder *build.Caller

	seen    observation
	usage   usage
	hideEnv bool
	status  int // once the reply has begun
}

func (g *Gateway) handle(c *conn, w http.ResponseWriter, r *http.Request) {
	x := &exchange{ctx: r.Context(), w: w, r: r, conn: c}
	defer x.release()
	finish := g.observe(x)
	err := g.serve(x)
	if err != nil && x.scope != nil {
		err = x.scope.MapError(err)
	}
	brokeOff := err != nil && x.status != 0
	if err != nil && !brokeOff {
		refusal := engine.AsError(err)
		x.status = refusal.Status
		g.refuse(x, refusal)
	}
	finish(err)
	if brokeOff {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
}

// serve is the path of a request. Any error ends it, and before forward the daemon has seen nothing of it.
func (g *Gateway) serve(x *exchange) error {
	if err := g.authenticate(x); err != nil {
		return err
	}
	if err := g.limit(x); err != nil {
		return err
	}
	if x.isSelfReview() {
		return g.selfReview(x)
	}
	if err := g.parse(x); err != nil {
		return err
	}
	if err := g.decide(x); err != nil {
		return err
	}
	if err := g.rewrite(x); err != nil {
		return err
	}
	if err := g.askPlugins(x); err != nil {
		return err
	}
	if err := g.recordStart(x); err != nil {
		return err
	}
	reply, err := g.forward(x)
	if err != nil {
		return err
	}
	x.seen.answered = true
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	if err := x.askPluginsAboutReply(reply); err != nil {
		return err
	}
	return g.respond(x, reply)
}

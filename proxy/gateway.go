// Package proxy is the gateway: it accepts connections, takes each request through the stages in
// [Gateway.serve], and forwards what passes them all.
package proxy

import (
	"log/slog"
	"net"
	"net/http"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/proxy/admin"
	"dockgate/proxy/adopt"
	"dockgate/proxy/build/mediator"
	"dockgate/proxy/events"
	"dockgate/proxy/helper"
	"dockgate/proxy/hostpath"
	"dockgate/proxy/hostwide"
	"dockgate/proxy/login"
	"dockgate/proxy/namespace"
	"dockgate/proxy/sandbox"
	"dockgate/proxy/workload"
)

// Gateway decides requests and forwards them to one daemon. Make one with [New].
type Gateway struct {
	// Policy must be set before the first request.
	Policy *policy.Store
	// Lookups makes the gateway's own reads, as the look-up user.
	Lookups *daemon.Client
	Limits  Limits
	// OwnPorts are the TCP ports of the daemon's host that no container may publish on.
	OwnPorts []uint16
	// Workloads, if set, gives containers sockets of the gateway in place of the daemon's.
	Workloads *workload.Workloads
	// Sandboxes serve once [Server.LoadSandboxes] has been called.
	Sandboxes *sandbox.Manager
	// Admin holds the gateway's own endpoints.
	Admin *admin.Table
	// Logins, if set, serves the calls that come before authentication.
	Logins  *login.Service
	Adopter *adopt.Adopter
	Observers

	upstream   http.RoundTripper
	journal    *journal.Journal
	log        *slog.Logger
	host       *hostwide.Host
	helpers    *helper.Runner
	namespaces *namespace.Manager
	hostPaths  *hostpath.Preparer

	loginLimits loginLimits
}

// New makes a gateway to upstream whose own reads are authorized under the name lookupUser.
// It keeps its journal, and what else a restart needs, in stateDir.
func New(upstream http.RoundTripper, lookupUser, stateDir string, log *slog.Logger) *Gateway {
	g := &Gateway{upstream: upstream, log: log, Limits: DefaultLimits}
	g.Lookups = &daemon.Client{Transport: &lookups{gateway: g, user: authz.User{Name: lookupUser}}, Resolver: net.DefaultResolver}
	g.Admin = admin.NewTable(admin.SelfReview(log)...)
	g.journal = journal.New(stateDir)
	client := &daemon.Client{Transport: upstream}
	g.hostPaths = hostpath.NewPreparer(client, g.journal)
	g.helpers = helper.NewRunner(upstream, g.journal, log)
	hub := &events.Hub{Daemon: upstream}
	builds := mediator.New(client, g.journal, stateDir, log)
	g.namespaces = namespace.NewManager(namespace.Options{
		Lookups: g.Lookups, Daemon: client, Events: hub, Builds: builds, Helpers: g.helpers, Journal: g.journal, StateDir: stateDir,
		QuotaOf: func(name string) policy.Quota { return g.Policy.Current().LimitsOf(name).Quota },
	})
	g.host = &hostwide.Host{Sites: g.namespaces.Sites, Images: g.namespaces.ImageStore(), Events: hub, Builds: builds, Helpers: g.helpers}
	g.Adopter = adopt.New(g, client, g.helpers, g.namespaces, g.journal, stateDir)
	g.Sandboxes = &sandbox.Manager{Dir: sandbox.Dir(stateDir), Lookups: g.Lookups, Clear: g.clearSandbox}
	return g
}

// Journal is where work of several daemon calls is recorded. Register with it before [Gateway.Recover].
func (g *Gateway) Journal() *journal.Journal { return g.journal }

// serve is the path of a request: each stage in order. Any error ends it, and before run the daemon
// has seen nothing of it but look-ups.
func (g *Gateway) serve(x *exchange) error {
	if x.isLogin() && !x.conn.isBounded() { // whose certificate would renew a login for it
		return g.serveLogin(x)
	}
	if err := g.authenticate(x); err != nil {
		return err
	}
	if err := g.limit(x); err != nil {
		return err
	}
	if x.isAdministration() {
		return g.administer(x)
	}
	if err := g.parse(x); err != nil {
		return err
	}
	if err := g.judge(x); err != nil { // resolve, authorize, admit, prepare
		return err
	}
	g.recordUse(x)
	if err := g.askPlugins(x); err != nil {
		return err
	}
	reply, err := g.run(x)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	if err := x.askPluginsAboutReply(reply); err != nil {
		return err
	}
	return x.respond(reply)
}

// handle serves one request, answers its failure, and records it.
func (g *Gateway) handle(c *conn, w http.ResponseWriter, r *http.Request) {
	x := g.newExchange(r.Context(), r)
	x.w = w
	x.conn = c
	defer x.release()
	finish := g.observe(x)
	err := x.inUsersView(g.serve(x))
	brokeOff := err != nil && x.status != 0
	if err != nil && !brokeOff {
		x.refuse(engine.AsError(err))
	}
	finish(err)
	if brokeOff {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
}

package proxy

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
)

const (
	tunnelPath = "/grpc"
	// maxBuildAnswers bounds the rights that the audit event of one tunnel or build lists.
	maxBuildAnswers = 256
)

// enterBuild puts a mediator in front of the builder, except for a host-wide user who holds
// unchecked-build. In a namespace that privilege lifts checks, and never the mapping of names.
func (g *Gateway) enterBuild(x *exchange) error {
	if x.Route.Resource != "builds" || x.Route.Verb == "deletecollection" {
		return nil
	}
	caller := &build.Caller{User: x.User.Name, Namespace: x.Namespace, Lookups: g.Lookups, Daemon: &daemon.Client{Transport: g.upstream}, Judge: g.judgeDuring(x)}
	if caller.Images.Store = g.namespaces.ImageStore(); x.scope != nil {
		caller.Images, caller.Defaults = x.scope.Images(x.ctx), x.scope.Defaults()
	} else if unchecked := host.UncheckedBuild.For("docker build"); caller.May(x.ctx, unchecked) {
		return caller.Require(x.ctx, unchecked) // for the record
	}
	x.builder = caller
	if x.Path == "/session" {
		return buildkit.ClaimSession(caller, x.Header)
	}
	return nil
}

// judgeDuring makes the checks of a build that is under way. They follow the policy of the moment,
// and a refusal inside a tunnel is an event of its own.
func (g *Gateway) judgeDuring(x *exchange) func(func(*authz.Call) error) error {
	var recording sync.Mutex
	return func(check func(*authz.Call) error) error {
		inner := &exchange{ctx: x.ctx, r: x.r, caller: x.caller, seen: observation{received: time.Now()}}
		inner.policy = g.Policy.Latest()
		inner.Call = authz.Call{Request: x.Request, User: x.User, Namespace: x.Namespace, Authorizer: inner.policy.Chain, Daemon: g.Lookups}
		err := check(&inner.Call)
		if err != nil && x.Path == tunnelPath {
			inner.status = engine.AsError(err).Status
			g.finishRecord(inner, err)
			return err
		}
		recording.Lock()
		defer recording.Unlock()
		for _, answer := range inner.Answers {
			same := func(a authz.Answer) bool { return a.Resource == answer.Resource && a.Name == answer.Name }
			if len(x.Answers) < maxBuildAnswers && !slices.ContainsFunc(x.Answers, same) {
				x.Answers = append(x.Answers, answer)
			}
		}
		return err
	}
}

// postsToBuildKit reports whether the request is a POST /build that the gateway turns into a job
// on a tunnel, where its names are mapped.
func (x *exchange) postsToBuildKit() bool {
	return x.builder != nil && x.Path == "/build" && x.Query.Get("version") == "2"
}

// sendBuild is [Gateway.send] for a build route under mediation.
func (g *Gateway) sendBuild(ctx context.Context, x *exchange) (*http.Response, error) {
	switch {
	case x.postsToBuildKit():
		tunnel, err := g.builds.Dial(ctx, x.builder, g.log)
		if err != nil {
			return nil, err
		}
		return tunnel.Build(ctx, x.Request)
	case x.Path == "/build":
		build := &classic.Build{Caller: x.builder, Request: x.Request, Cache: &g.stages, Plain: func(text string) string { return text }}
		build.Send = func(ctx context.Context) (*http.Response, error) { return g.send(ctx, x) }
		if x.scope != nil {
			build.Plain = x.scope.Text
		}
		return build.Run(ctx)
	case x.Path == "/build/cancel": // the classic builder has no IDs
		if x.Query.Get("id") == "" {
			return nil, build.Invalid("build ID not provided")
		}
		g.builds.Cancel(x.builder, x.Query.Get("id"))
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
	}
	return g.send(ctx, x)
}

// mediated reports whether the gateway reads a hijacked stream: the tunnel, or a session that it calls.
func (x *exchange) mediated() bool {
	return x.builder != nil && (x.Path == tunnelPath || buildkit.NeedsRelay(x.builder, x.Header))
}

// mediate takes the place of [exchange.join].
func (g *Gateway) mediate(x *exchange, reply *http.Response, upstream daemon.Duplex) error {
	if x.Path != tunnelPath {
		client, err := x.hijack(reply)
		if err != nil {
			return err
		}
		return g.builds.Relay(x.Header, client, upstream)
	}
	tunnel, err := g.builds.Open(x.builder, upstream, g.log)
	if err != nil {
		return err
	}
	defer tunnel.Close()
	client, err := x.hijack(reply)
	if err == nil {
		tunnel.Serve(client)
	}
	return err
}

// refuse sends a refusal. buildx hides that of a tunnel and tries a privileged container, so a
// client that asks for the upgrade gets it, and the refusal as the answer to each of its calls.
func (g *Gateway) refuse(x *exchange, refusal *engine.Error) {
	if refusal.Status == http.StatusForbidden && x.Request != nil && x.Path == tunnelPath && x.r.Header.Get("Upgrade") == "h2c" {
		upgrade := &http.Response{Proto: "HTTP/1.1", Status: "101 Switching Protocols", StatusCode: refusal.Status, Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}}}
		if client, err := x.hijack(upgrade); err == nil {
			time.AfterFunc(g.Limits.Body, func() { _ = client.Close() }) // the client may have been first
			go buildkit.Refuse(client, refusal.Message)
			return
		}
	}
	refusal.Write(x.w)
}

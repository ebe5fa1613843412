package daemon

import (
	"context"
	"errors"
	"net/http"

	"dockgate/engine"
)

type anyManagerKey struct{}

// AnyManager lets [Managers] send the calls made with the returned context to any manager. It is for a
// request that is [engine.Request.SwarmWide], and for the look-ups that judge one.
func AnyManager(ctx context.Context) context.Context {
	return context.WithValue(ctx, anyManagerKey{}, true)
}

func forAnyManager(ctx context.Context) bool { return ctx.Value(anyManagerKey{}) != nil }

var errNotSwarmNetwork = errors.New("the Swarm has no such network")

// sendToStandIn sends r to a manager other than the primary, and keeps that node's own networks out of the answer.
func sendToStandIn(to *manager, r *http.Request) (*http.Response, error) {
	target, err := engine.ParseTarget(r.Method, r.URL)
	if err != nil {
		return nil, err
	}
	if !target.Route.Has(engine.SwarmScope) || target.Query.Get("scope") == "swarm" {
		return to.send(r)
	}
	// The Swarm has networks of its own under the predefined names, which are not the ones meant.
	if target.Query.Get("scope") != "" || engine.PredefinedNetwork(target.NameInPath()) {
		return nil, primaryIsDown(errNotSwarmNetwork)
	}
	target.SetQuery("scope", "swarm")
	narrowed := r.Clone(r.Context())
	narrowed.URL = target.URL()
	reply, err := to.send(narrowed)
	if err == nil && reply.StatusCode == http.StatusNotFound {
		return nil, primaryIsDown(errors.Join(errNotSwarmNetwork, reply.Body.Close()))
	}
	return reply, err
}

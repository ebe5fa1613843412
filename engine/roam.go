package engine

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"
)

type roamKey struct{}

// Roam lets [Managers] send the calls made with the returned context to any manager. It is for a
// request that is [Request.SwarmWide], and for the look-ups that judge one.
func Roam(ctx context.Context) context.Context { return context.WithValue(ctx, roamKey{}, true) }

func roams(ctx context.Context) bool { return ctx.Value(roamKey{}) != nil }

var (
	swarmResources = []Kind{Service, Task, Node, Secret, Config}
	// Clients call /_ping, /version and /info before any Swarm command; /info names its node.
	swarmEndpoints = []string{
		"GET /swarm", "GET /swarm/unlockkey", "POST /swarm/update", "GET /distribution/{*}/json",
		"GET /_ping", "HEAD /_ping", "GET /version", "GET /info",
	}
	swarmID = regexp.MustCompile(`^[0-9a-z]{25}$`)
)

// SwarmWide reports whether any manager of a Swarm can serve the request in place of another.
func (r *Request) SwarmWide() bool {
	switch r.Route.Need {
	case "get networks":
		return true // away from home it finds only the Swarm's; see sendAway
	case "delete networks":
		return swarmID.MatchString(r.typedName)
	case "create networks":
		spec := r.Body.(*network.CreateRequest)
		return !spec.ConfigOnly && (spec.Driver == "overlay" || spec.Scope == "swarm")
	case "list networks":
		args, _ := r.Filters() // a broken filter narrows nothing
		ofStack := func(label string) bool { return strings.HasPrefix(label, "com.docker.stack.namespace") }
		return args.UniqueExactMatch("scope", "swarm") && args.Contains("scope") || slices.ContainsFunc(args.Get("label"), ofStack)
	}
	return slices.Contains(swarmResources, Kind(r.Route.Resource)) || slices.Contains(swarmEndpoints, r.Route.Endpoint)
}

var errNotSwarmNetwork = errors.New("the Swarm has no such network")

// sendAway sends r to a manager that is not home, and keeps that node's own networks out of the answer.
func sendAway(to *manager, r *http.Request) (*http.Response, error) {
	target, err := ParseTarget(r.Method, r.URL)
	if err != nil {
		return nil, err
	}
	if target.Route.Need != "get networks" || target.Query.Get("scope") == "swarm" {
		return to.send(r)
	}
	if target.Query.Get("scope") != "" || PredefinedNetwork(target.typedName) { // the Swarm has its own by those names
		return nil, homeIsDown(errNotSwarmNetwork)
	}
	target.SetQuery("scope", "swarm")
	narrowed := r.Clone(r.Context())
	narrowed.URL = target.URL()
	reply, err := to.send(narrowed)
	if err == nil && reply.StatusCode == http.StatusNotFound {
		return nil, homeIsDown(errors.Join(errNotSwarmNetwork, reply.Body.Close()))
	}
	return reply, err
}

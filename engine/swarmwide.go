package engine

import (
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"
)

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
	switch r.Route.Right {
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

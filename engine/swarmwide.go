package engine

import (
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"
)

// SwarmWide reports whether any manager of a Swarm can serve the request in place of another.
func (r *Request) SwarmWide() bool { return r.Route.AnyManager != nil && r.Route.AnyManager(r) }

// The functions below are the values of [Route.AnyManager].

func always(*Request) bool { return true }

var swarmID = regexp.MustCompile(`^[0-9a-z]{25}$`)

func namesSwarmID(r *Request) bool { return swarmID.MatchString(r.typedName) }

func createsSwarmNetwork(r *Request) bool {
	spec := r.Body.(*network.CreateRequest)
	return !spec.ConfigOnly && (spec.Driver == "overlay" || spec.Scope == "swarm")
}

func listsSwarmNetworks(r *Request) bool {
	args, _ := r.Filters() // a broken filter narrows nothing
	ofStack := func(label string) bool { return strings.HasPrefix(label, "com.docker.stack.namespace") }
	return args.UniqueExactMatch("scope", "swarm") && args.Contains("scope") || slices.ContainsFunc(args.Get("label"), ofStack)
}

// onAnyManager marks routes on objects that the Swarm stores.
func onAnyManager(routes []*Route) []*Route {
	for _, route := range routes {
		route.AnyManager = always
	}
	return routes
}

// Package engine is what dockgate knows of the Docker Engine API: the table of routes, how the
// daemon parses a request, and where requests and replies name objects.
package engine

import (
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/gorilla/mux"
)

// Route is one endpoint: one row of [Routes].
type Route struct {
	// Endpoint is the method and path. {*} stands for any text, slashes included, and {} for
	// one segment; the first of them is the name in the path.
	Endpoint string
	// When, if set, is a query parameter without which the row does not apply.
	When string
	// Right is the right that the call takes. A call on no resource gives only its verb.
	Right Right
	Is    Trait
	// Query lists the parameters that any known engine reads, from 20.10 on. "[]" follows those of
	// which it reads every value.
	Query string
	// Endless, if set, reports whether a request asks for a stream that only its client would end.
	Endless func(*Request) bool
	// Body is the type of the JSON body, or nil if the route takes none.
	Body reflect.Type
	// Fields are the places where the request names objects.
	Fields []RequestField
	// Reply holds the places where the reply names objects.
	Reply *ReplySchema
	// Env holds the environment values in the reply, which are blank for a caller without EnvRight.
	Env      *ReplySchema
	EnvRight Right
	// AnyManager, if set, reports whether any manager of a Swarm can serve a request in place of the primary.
	AnyManager func(*Request) bool
	// LookupRight, if set, is what the gateway's own look-ups need in place of Right, which is for more than a read.
	LookupRight Right

	// The parts of Endpoint and Right.
	Method, Path                string
	Verb, Resource, Subresource string

	parameters map[string]bool // of Query, with whether each is a list
}

// Right is a right, spelled "VERB RESOURCE[/SUBRESOURCE]".
type Right string

// Recreate allows the routes that end a container, but only for one that the caller could create again.
const Recreate Right = "update containers/recreate"

// CreateMirrors allows a mirror of the caller's own files: its stream, and binds from it.
const CreateMirrors Right = "create mirrors"

// Split returns the parts of the right.
func (n Right) Split() (verb, resource, subresource string) {
	verb, resource, _ = strings.Cut(string(n), " ")
	resource, subresource, _ = strings.Cut(resource, "/")
	return verb, resource, subresource
}

// Trait is a set of facts about how a route behaves.
type Trait uint32

// The traits.
const (
	// Stream: the reply comes over time, so nothing may hold it back.
	Stream Trait = 1 << iota
	// Upload: the request body is an archive, passed on unread.
	Upload
	// Hijack: the daemon may take the connection over.
	Hijack
	// Waits: the daemon answers only after something outside it, such as a registry or a container's exit.
	Waits
	// Sensitive: a read that shows logs, files or secrets.
	Sensitive
	// Withheld: the bodies hold credentials, so no plugin sees either.
	Withheld
	// Redacted: plugins see the request body without its secret fields.
	Redacted
	// AnyContentType: the daemon reads the body as JSON, whatever its Content-Type.
	AnyContentType
	// LoginInBody: engines up to 26 read the body in place of a missing X-Registry-Auth header.
	LoginInBody
	// Tunnel: after the upgrade the connection carries gRPC calls, each judged as it comes.
	Tunnel
	// PullsOnNotFound: clients take a 404 for a missing image, pull it and try again.
	PullsOnNotFound
	// ShowsWarnings: the reply has a list "Warnings", which clients print.
	ShowsWarnings
	// Ends: the call takes a container out of service, so the right [Recreate] can stand in for its own.
	Ends
	// Restarts: the call leaves a running container with what it had, and starts any other.
	Restarts
	// SwarmScope: the parameter scope=swarm keeps a node's own objects out of the answer.
	SwarmScope
	// Repeats: a client makes the call for each connection of its own, so the audit log counts repeats in place of listing them.
	Repeats
	// Builds: the call is part of a build.
	Builds
	// Unpacks: the daemon unpacks the body, as its own root, into a container and its mounts.
	Unpacks
	// Fragile: the daemon can crash if its caller leaves during the reply, so that is always read to its end.
	// With the classic image store, a goroutine goes on writing a save after its handler has returned.
	Fragile
)

// Has reports whether the route has any of the traits.
func (r *Route) Has(t Trait) bool { return r.Is&t != 0 }

// Lasts reports whether a call may stay open for long with little work for the daemon.
func (r *Route) Lasts() bool { return r.Has(Stream | Upload | Hijack | Waits) }

// Reads reports whether the route changes nothing.
func (r *Route) Reads() bool { return r.Verb == "get" || r.Verb == "list" || r.Verb == "watch" }

// OnResource reports whether the route's right is on a resource. Otherwise it is on a URL, such as /info.
func (r *Route) OnResource() bool { return r.Resource != "" }

// Inspects reports whether the route returns the description of one object.
func (r *Route) Inspects() bool { return r.Verb == "get" && r.OnResource() && r.Subresource == "" }

// On reports whether the route's right is on objects of that kind.
func (r *Route) On(kind Kind) bool { return r.Resource == string(kind) }

// Creates reports whether the route makes something, such as a container or an image.
func (r *Route) Creates() bool { return r.Verb == "create" }

// Lists reports whether the route returns a list.
func (r *Route) Lists() bool { return r.Verb == "list" }

// Table indexes a table that is written with endpoints as its keys. A key may end in "?" and the
// parameter of [Route.When], to leave out the endpoint's other rows. A key that is no route panics.
func Table[V any](rows map[string]V) map[*Route]V {
	table := map[*Route]V{}
	for _, key := range slices.Sorted(maps.Keys(rows)) { // so the narrower key comes last, and wins
		endpoint, when, _ := strings.Cut(key, "?")
		found := false
		for _, route := range Routes {
			if route.Endpoint == endpoint && (when == "" || when == route.When) {
				table[route] = rows[key]
				found = true
			}
		}
		if !found {
			panic("no such route: " + key)
		}
	}
	return table
}

// RouteOf returns the row for a key of [Table] that has only one.
func RouteOf(endpoint string) *Route {
	return slices.Collect(maps.Keys(Table(map[string]bool{endpoint: true})))[0]
}

// Rights lists every right that a call on the route can take.
func (r *Route) Rights() []Right {
	rights := []Right{r.Right}
	if r.Env != nil {
		rights = append(rights, r.EnvRight)
	}
	if r.Has(Ends) {
		rights = append(rights, Recreate)
	}
	for _, field := range r.Fields {
		rights = append(rights, field.Rights...)
	}
	return rights
}

// Routes lists every endpoint. Among rows of one method, the first match wins, in the daemon's order.
var Routes = slices.Concat(
	containerRoutes, imageRoutes, systemRoutes, volumeRoutes, networkRoutes, swarmRoutes, swarmObjectRoutes, pluginRoutes,
)

type routerKey struct{ method, segment string }

// routers splits the table by method and first path segment, so that a match tries few patterns.
// fixed holds the rows with no pattern at all.
var routers, fixed = index(Routes)

type routeHandler struct {
	http.Handler
	route *Route
}

var patterns = strings.NewReplacer("{*}", "{name:.*}", "{}/checkpoints/{}", "{name}/checkpoints/{rest}", "{}", "{name}")

func index(routes []*Route) (map[routerKey]*mux.Router, map[routerKey][]*Route) {
	routers := map[routerKey]*mux.Router{}
	fixed := map[routerKey][]*Route{}
	for _, route := range routes {
		route.Method, route.Path, _ = strings.Cut(route.Endpoint, " ")
		route.Verb, route.Resource, route.Subresource = route.Right.Split()
		route.parameters = indexParameters(route.Query)
		if !strings.Contains(route.Path, "{") {
			key := routerKey{route.Method, route.Path}
			fixed[key] = append(fixed[key], route)
			continue
		}
		key := keyOf(route.Method, route.Path)
		if routers[key] == nil {
			routers[key] = mux.NewRouter()
		}
		suffix := route.Path[strings.LastIndexByte(route.Path, '}')+1:]
		routers[key].MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool {
			return strings.HasSuffix(r.URL.Path, suffix) && route.applies(r.Form) // so that most patterns are never tried
		}).Path(patterns.Replace(route.Path)).Handler(routeHandler{route: route})
	}
	return routers, fixed
}

func keyOf(method, path string) routerKey {
	if method == http.MethodOptions {
		return routerKey{method: method}
	}
	segment, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return routerKey{method, segment}
}

func (r *Route) namesObjectInPath() bool { return r.OnResource() && strings.Contains(r.Path, "{") }

func (r *Route) applies(query url.Values) bool { return r.When == "" || query.Get(r.When) != "" }

// Match finds the route for a decoded path without its version prefix, and the name in that
// path. It returns nil if there is none.
func Match(method, path string, query url.Values) (route *Route, name string) {
	for _, route := range fixed[routerKey{method, path}] {
		if route.applies(query) {
			return route, ""
		}
	}
	router := routers[keyOf(method, path)]
	var match mux.RouteMatch
	if router == nil || !router.Match(&http.Request{URL: &url.URL{Path: path}, Form: query}, &match) {
		return nil, ""
	}
	return match.Handler.(routeHandler).route, match.Vars["name"]
}

// Usable lists the resources that take the verb "use": what admission asks about.
var Usable = []string{
	"privileges", "capabilities", "hostpaths", "hostpaths/readonly", "registries", "repositories",
	"hostimages", "hostvolumes", "hostnetworks", "hostports", "sockets", "gpus",
}

// Vocabulary maps each resource, or resource/subresource, to the verbs that some request needs on it.
func Vocabulary() map[string][]string {
	needs := map[Right]bool{Recreate: true}
	for _, right := range GatewayRights {
		needs[right] = true
	}
	for _, resource := range Usable {
		needs[Right("use "+resource)] = true
	}
	for _, route := range Routes {
		needs[route.Right] = true
		needs[route.EnvRight] = true
		for _, field := range route.Fields {
			for _, need := range field.Rights {
				needs[need] = true
			}
		}
	}
	verbs := map[string][]string{}
	for _, need := range slices.Sorted(maps.Keys(needs)) {
		if verb, resource, ok := strings.Cut(string(need), " "); ok {
			verbs[resource] = append(verbs[resource], verb)
		}
	}
	return verbs
}

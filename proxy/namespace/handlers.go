package namespace

import (
	"context"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/images"
	"dockgate/proxy/portforward"
)

// handler prepares the plan of one route. It only reads.
type handler func(*Scope, context.Context) (*api.Plan, error)

// handlers has every route that a namespace serves. The others concern the whole host.
var handlers map[*engine.Route]handler

func init() {
	forward := (*Scope).forward
	handlers = engine.Table(map[string]handler{
		"GET /_ping":     forward,
		"HEAD /_ping":    forward,
		"GET /version":   forward,
		"GET /info":      (*Scope).info,
		"GET /events":    (*Scope).watchEvents,
		"GET /system/df": (*Scope).diskUsage,
		"POST /auth":     forward,

		"GET /containers/json":                 (*Scope).listContainers,
		"GET /containers/{*}/json":             (*Scope).inspectContainer,
		"POST /containers/create":              (*Scope).createContainer,
		"POST /containers/{*}/start":           (*Scope).startContainer,
		"POST /containers/{*}/restart":         (*Scope).startContainer,
		"POST /containers/{*}/update":          (*Scope).updateContainer,
		"POST /containers/{*}/rename":          (*Scope).renameContainer,
		"DELETE /containers/{*}":               (*Scope).removeContainer,
		"POST /containers/{*}/portforward":     (*Scope).forwardPort,
		"POST /containers/prune":               (*Scope).prune,
		"POST /containers/{*}/stop":            forward,
		"POST /containers/{*}/kill":            forward,
		"POST /containers/{*}/pause":           forward,
		"POST /containers/{*}/unpause":         forward,
		"POST /containers/{*}/wait":            forward,
		"GET /containers/{*}/logs":             forward,
		"GET /containers/{*}/stats":            forward,
		"GET /containers/{*}/top":              forward,
		"GET /containers/{*}/changes":          forward,
		"GET /containers/{*}/export":           forward,
		"HEAD /containers/{*}/archive":         forward,
		"GET /containers/{*}/archive":          forward,
		"PUT /containers/{*}/archive":          forward,
		"GET /containers/{*}/attach/ws":        forward,
		"POST /containers/{*}/attach":          forward,
		"POST /containers/{*}/resize":          forward,
		"GET /containers/{*}/checkpoints":      forward,
		"POST /containers/{*}/checkpoints":     forward,
		"DELETE /containers/{}/checkpoints/{}": forward,
		"POST /containers/{*}/exec":            forward,
		"POST /exec/{*}/start":                 forward,
		"POST /exec/{*}/resize":                forward,
		"GET /exec/{*}/json":                   forward,

		"GET /volumes":         (*Scope).listVolumes,
		"GET /volumes/{*}":     forward,
		"POST /volumes/create": (*Scope).createVolume,
		"PUT /volumes/{*}":     (*Scope).changeOwn,
		"DELETE /volumes/{*}":  (*Scope).changeOwn,
		"POST /volumes/prune":  (*Scope).prune,
		"POST /mirror":         (*Scope).streamToMirror,

		"GET /networks":                 (*Scope).listNetworks,
		"GET /networks/":                (*Scope).listNetworks,
		"GET /networks/{*}":             (*Scope).inspectNetwork,
		"POST /networks/create":         (*Scope).createNetwork,
		"POST /networks/{*}/connect":    (*Scope).connectNetwork,
		"POST /networks/{*}/disconnect": forward,
		"DELETE /networks/{*}":          (*Scope).removeNetwork,
		"POST /networks/prune":          (*Scope).prune,

		"GET /images/json":              onImages((*images.Scope).List),
		"GET /images/{*}/json":          onImages((*images.Scope).Inspect),
		"GET /images/{*}/history":       forward,
		"GET /images/{*}/attestations":  forward,
		"GET /images/search":            forward,
		"GET /distribution/{*}/json":    forward,
		"GET /images/get":               onImages((*images.Scope).Save),
		"GET /images/{*}/get":           onImages((*images.Scope).Save),
		"POST /images/create":           onImages((*images.Scope).Import),
		"POST /images/create?fromImage": onImages((*images.Scope).Pull),
		"POST /images/{*}/push":         onImages((*images.Scope).Push),
		"POST /images/{*}/tag":          onImages((*images.Scope).Tag),
		"POST /images/load":             onImages((*images.Scope).Load),
		"POST /commit":                  onImages((*images.Scope).Commit),
		"DELETE /images/{*}":            onImages((*images.Scope).Remove),
		"POST /images/prune":            (*Scope).pruneImages,

		"POST /build":        (*Scope).buildImage,
		"POST /build/cancel": (*Scope).mediateBuild,
		"POST /grpc":         (*Scope).mediateBuild,
		"POST /session":      (*Scope).mediateBuild,
		"POST /build/prune":  (*Scope).pruneCacheMounts,
	})
}

func (s *Scope) forwardPort(ctx context.Context) (*api.Plan, error) {
	return portforward.Prepare(ctx, s.Call, s.helpers, s.events)
}

// Offers reports whether a namespace has calls that need the right a. The rest concern the whole
// host, and no grant opens them to a namespace's users.
func Offers(a authz.Attributes) bool {
	right := engine.Right(a.Verb + " " + a.FullResource())
	if a.Verb == authz.Use || strings.Contains(string(right)+a.Path, "*") || slices.Contains(engine.GatewayRights, right) {
		return true
	}
	for route := range handlers {
		if a.Path == route.Path && !route.OnResource() || slices.Contains(route.Rights(), right) {
			return true
		}
	}
	return false
}

package derive

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"

	"dockgate/engine"
)

func rightTo(need engine.Right) right {
	verb, resource, subresource := need.Split()
	return right{verb: verb, resource: resource, subresource: subresource}
}

// The old proxy went by paths, which differ from rights in these rows.
var (
	// execRoutes are one right here, and took three switches there.
	execRoutes = engine.Table(map[string]bool{
		"POST /containers/{*}/exec": true, "POST /exec/{*}/start": true, "POST /exec/{*}/resize": true, "GET /exec/{*}/json": true,
	})
	// askedByName says whether a section's switch asks for the route by name, where its right says otherwise.
	askedByName = engine.Table(map[string]bool{
		"GET /distribution/{*}/json": true,  // the only route of its section
		"GET /swarm":                 false, // which shows the join tokens
	})
)

// opens reports whether the old proxy passed the route, and whether a switch asked for it by name.
func (s Switches) opens(route *engine.Route) (open, byName bool) {
	section, _, _ := strings.Cut(route.Path[1:], "/")
	open = s.on(strings.ToUpper(section)) && (route.Method == http.MethodGet || route.Method == http.MethodHead || s.on("POST"))
	if asked, listed := askedByName[route]; listed {
		return open, asked
	}
	if !route.On(engine.Container) {
		return open, rightTo(route.Right).subresource == ""
	}
	if execRoutes[route] {
		return s.on("CONTAINERS") && s.on("EXEC") && s.on("POST"), true
	}
	for name, subresources := range actions {
		if s.on(name) && slices.Contains(subresources, route.Subresource) {
			return true, true
		}
	}
	gate, set := s[gates[route.Subresource]]
	return open && (gate || !set), gate
}

// translate returns the rights that match the switches, those that the old proxy gave and that
// are left out, and those that it did not give but that the same calls take here.
func (s Switches) translate() (granted, withheld, added rights) {
	granted = rights{}
	withheld = rights{}
	added = rights{}
	implied := rights{}
	for _, route := range engine.Routes {
		open, byName := s.opens(route)
		if !open || !route.OnResource() {
			continue
		}
		// Without POST the intent is to look, so files, logs, shells and keys must be asked for.
		own := rightTo(route.Right)
		if !s.on("POST") && !byName && !viewMay(own.of("")) {
			withheld[own] = true
			continue
		}
		granted[own] = true
		if route.EnvRight != "" {
			// A tool that writes back what it read would erase the values that it saw as blanks.
			granted[rightTo(route.EnvRight)], withheld[rightTo(route.EnvRight)] = s.on("POST"), true
		}
		for _, field := range route.Fields {
			for _, need := range field.Rights {
				implied[rightTo(need)] = true
			}
		}
	}
	maps.DeleteFunc(granted, func(_ right, held bool) bool { return !held })
	for r := range implied {
		if !granted[r] && viewMay(r.of("")) {
			granted[r] = true
			added[r] = true
		} else if r.subresource != "exec" { // only for sharing another container's mounts or namespaces
			withheld[r] = true
		}
	}
	maps.DeleteFunc(withheld, func(r right, _ bool) bool { return granted[r] })
	return granted, withheld, added
}

// Manifest returns, as YAML, a host-wide role that matches the switches and its binding to
// user. The notes, which also head the YAML, say what differs from the old proxy.
func (s Switches) Manifest(user string) (manifest []byte, notes []string, err error) {
	granted, withheld, added := s.translate()
	note := func(applies bool, lines ...string) {
		if applies {
			notes = append(notes, lines...)
		}
	}
	note(len(withheld) > 0, "Narrower: the old proxy also allowed these. Grant the ones that the tool needs:")
	note(len(withheld) > 0, withheld.commands(user)...)
	note(s.on("POST"), "Narrower: --privileged, host paths, host namespaces and the like each need a grant of their own.")
	note(s.on("POST") && s.on("CONTAINERS") && !s.on("EXEC"),
		"Narrower: --volumes-from and container:NAME modes need create on containers/exec.")
	note(true, "Narrower: only a caller that dockgate knows as this user gets these rights.")
	note(!s.on("INFO") || !s.on("PING") || !s.on("VERSION"), "Wider: every user may read /_ping, /version and /info.")
	note(len(added) > 0, "Wider: naming an image, network or volume in a call takes the right to inspect it, so the role has that.")
	note(!s.on("POST") && slices.ContainsFunc(slices.Collect(maps.Keys(actions)), s.on),
		"Wider than Tecnativa's image: its start, stop and restart switches do nothing without POST=1. Here they work.")
	var out bytes.Buffer
	comment(&out, "Imported from docker-socket-proxy.")
	comment(&out, notes...)
	text, err := granted.manifests("imported:"+user, user)
	return append(out.Bytes(), text...), notes, err
}

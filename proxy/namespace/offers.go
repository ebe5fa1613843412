package namespace

import (
	"cmp"
	"strings"

	"dockgate/authz"
)

// Offers reports whether a namespace has calls that need the right a. The rest concern the whole
// host, and no grant opens them to a namespace's users.
func Offers(a authz.Attributes) bool {
	key := cmp.Or(a.Path, a.Verb+" "+a.FullResource())
	_, served := handlers[key]
	switch a.Resource {
	case "containers", "volumes", "networks":
		return true
	case "images":
		return served || a.Subresource == "env"
	}
	return served || a.Verb == authz.Use || strings.Contains(key, "*")
}

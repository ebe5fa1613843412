package adopt

import (
	"context"
	"slices"

	"dockgate/authz"
)

// rights is the authorizer of an adoption. It allows what the objects hold already, unless that is
// root on the host: the namespace's members get the volumes and networks of such a container.
type rights struct {
	// Kept holds, by resource, the names of the host's folders, volumes and networks that stay in use.
	Kept map[string][]string
}

// The resources of which an adoption may use only the names in [rights.Kept].
const (
	hostPaths    = "hostpaths"
	hostVolumes  = "hostvolumes"
	hostNetworks = "hostnetworks"
	hostImages   = "hostimages"
)

// Authorize implements [authz.Authorizer].
func (r rights) Authorize(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
	byName := slices.Contains([]string{hostPaths, hostVolumes, hostNetworks, hostImages}, a.Resource)
	if a.Verb == authz.Use && (a.Name == "" || a.Root() || byName && !slices.Contains(r.Kept[a.Resource], a.Name)) {
		return authz.NoOpinion, "", nil
	}
	return authz.Allow, "an adopted object holds it", nil
}

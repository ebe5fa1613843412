package namespace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"
)

// withAlias keeps a container's plain name in DNS, as the last alias. On a borrowed network plain
// names would answer other namespaces' queries, so there its aliases take the stored form too.
func (s *Scope) withAlias(storedNetwork string, endpoint *network.EndpointSettings, name string) *network.EndpointSettings {
	endpoint = cmp.Or(endpoint, &network.EndpointSettings{})
	if strings.HasPrefix(storedNetwork, s.prefix) {
		endpoint.Aliases = append(endpoint.Aliases, name)
		return endpoint
	}
	for i, alias := range endpoint.Aliases {
		endpoint.Aliases[i] = s.prefix + alias
	}
	return endpoint
}

// withoutAlias undoes withAlias on an own network. It leaves an equal alias that the user asked for.
func withoutAlias(aliases []string, name string) []string {
	for i, alias := range slices.Backward(aliases) {
		if alias == name {
			return slices.Delete(aliases, i, i+1)
		}
	}
	return aliases
}

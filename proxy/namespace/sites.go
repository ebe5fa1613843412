package namespace

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/proxy/sites"
)

// Sites lists the running containers of every namespace that ask to be published. The namespace comes
// from the stored name, so no label can claim another's. A label that is not valid is passed over.
func (m *Manager) Sites(ctx context.Context) (list []sites.Site, err error) {
	from := selection{everyOwner: true, label: sites.Label}
	err = m.eachContainer(ctx, from, func(item Item, c container.Summary) {
		if authz.IsSandbox(item.owner) { // it has no host name of its own, and must not take its parent's
			return
		}
		name, port, _ := strings.Cut(c.Labels[sites.Label], ":")
		number, invalid := strconv.ParseUint(cmp.Or(port, "80"), 10, 16)
		address := ownAddress(item.owner, c)
		// A list tells of a health check only in these words.
		unready := strings.Contains(c.Status, "(unhealthy)") || strings.Contains(c.Status, "(health: starting)")
		if invalid != nil || authz.CheckNamespaceName(name) != nil || address == "" || c.State != container.StateRunning || unready {
			return
		}
		list = append(list, sites.Site{Name: name, Namespace: item.owner, Address: net.JoinHostPort(address, strconv.FormatUint(number, 10))})
	})
	return list, err
}

// ownAddress is a container's IPv4 address on one of its namespace's networks, or "".
func ownAddress(owner string, c container.Summary) string {
	if c.NetworkSettings == nil {
		return ""
	}
	for _, stored := range slices.Sorted(maps.Keys(c.NetworkSettings.Networks)) {
		if endpoint := c.NetworkSettings.Networks[stored]; ownerOf(stored) == owner && endpoint != nil && endpoint.IPAddress != "" {
			return endpoint.IPAddress
		}
	}
	return ""
}

package namespace

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/proxy/api"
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

// renameContainer moves the alias too. The daemon can only set one on connecting, so the container leaves
// and rejoins each of the namespace's networks.
func (s *Scope) renameContainer(ctx context.Context) (*api.Plan, error) {
	before, err := describe[container.InspectResponse](ctx, s, s.Target())
	if err != nil {
		return nil, err
	}
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) { return s.rename(ctx, before, send) }
	return plan, nil
}

func (s *Scope) rename(ctx context.Context, before *container.InspectResponse, send engine.Send) (*http.Response, error) {
	ctx = context.WithoutCancel(ctx) // or a client who leaves could strand it off its network
	reply, err := send(ctx)
	if err != nil || reply.StatusCode != http.StatusNoContent || before.NetworkSettings == nil {
		return reply, err
	}
	oldName, _ := s.plain(before.Name)
	newName := strings.TrimPrefix(s.Query.Get("name"), "/")
	for _, stored := range slices.Sorted(maps.Keys(before.NetworkSettings.Networks)) {
		old := before.NetworkSettings.Networks[stored]
		if old == nil || !strings.HasPrefix(stored, s.prefix) {
			continue
		}
		// Rejoining breaks connections, and before API 1.54 forgets a chosen MAC address. Neither
		// is worth it where the new name is an alias already, as when Compose recreates.
		if (before.State.Running || old.MacAddress != "") && slices.Contains(old.Aliases, newName) {
			continue
		}
		endpoint := &network.EndpointSettings{
			IPAMConfig: old.IPAMConfig, Links: old.Links, DriverOpts: old.DriverOpts, GwPriority: old.GwPriority,
			MacAddress: old.MacAddress, Aliases: append(withoutAlias(old.Aliases, oldName), newName),
		}
		call := func(action string, body any) error {
			return s.daemon.Call(ctx, http.MethodPost, "/networks/"+stored+"/"+action, nil, body, nil)
		}
		if call("disconnect", network.DisconnectOptions{Container: before.ID}) == nil { // else its network is gone
			err = errors.Join(err, call("connect", network.ConnectOptions{Container: before.ID, EndpointConfig: endpoint}))
		}
	}
	if err != nil {
		_ = reply.Body.Close() // it is empty
		return nil, engine.Errorf(http.StatusInternalServerError, "the container was renamed, but could not rejoin a network: %s", engine.AsError(err).Message)
	}
	return reply, nil
}

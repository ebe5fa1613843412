package namespace

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/docker/go-connections/nat"

	"github.com/docker/docker/api/types/container"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
)

// attached is what the handlers of a start and a rename read of a container.
type attached struct {
	ID, Name   string
	State      struct{ Running, Restarting bool }
	HostConfig struct {
		ContainerIDFile string
		PortBindings    nat.PortMap
		AutoRemove      bool
		NetworkMode     container.NetworkMode
	}
	NetworkSettings struct {
		Networks map[string]*network.EndpointSettings
	}
}

// ownEndpoints returns the container's endpoints on the namespace's networks, by stored name.
func (s Space) ownEndpoints(c *attached) map[string]*network.EndpointSettings {
	own := maps.Clone(c.NetworkSettings.Networks)
	maps.DeleteFunc(own, func(stored string, endpoint *network.EndpointSettings) bool {
		return endpoint == nil || ownerOf(stored) != s.name
	})
	return own
}

// chosenSettings is an endpoint without what the daemon assigned to it.
func chosenSettings(old *network.EndpointSettings) *network.EndpointSettings {
	return &network.EndpointSettings{
		IPAMConfig: old.IPAMConfig, Links: old.Links, DriverOpts: old.DriverOpts, GwPriority: old.GwPriority,
		MacAddress: old.MacAddress, Aliases: slices.Clone(old.Aliases),
	}
}

// rejoining is the journal's entry for a container that leaves networks and joins them again, which is
// the daemon's only way to change an endpoint.
type rejoining struct {
	Container string                               `json:"container"`
	Endpoints map[string]*network.EndpointSettings `json:"endpoints"`
}

func (m *Manager) rejoin(ctx context.Context, work rejoining) error {
	if len(work.Endpoints) == 0 {
		return nil
	}
	entry, err := m.rejoins.Begin(work)
	if err != nil {
		return err
	}
	defer entry.Abandon()
	err = m.finishRejoin(context.WithoutCancel(ctx), work)
	if err == nil || engine.AsError(err).Relayed { // the daemon would give the same answer again
		entry.Done()
	}
	return err
}

func (m *Manager) finishRejoin(ctx context.Context, work rejoining) (err error) {
	for _, stored := range slices.Sorted(maps.Keys(work.Endpoints)) {
		path := "/networks/" + stored
		// The daemon refuses this if the container has left already.
		failure := m.writer.Call(ctx, http.MethodPost, path+"/disconnect", nil, network.DisconnectOptions{Container: work.Container}, nil)
		if failure != nil && !engine.AsError(failure).Relayed {
			return failure
		}
		connect := network.ConnectOptions{Container: work.Container, EndpointConfig: work.Endpoints[stored]}
		failure = m.writer.Call(ctx, http.MethodPost, path+"/connect", nil, connect, nil)
		if failure != nil && connect.EndpointConfig.IPAMConfig != nil && engine.AsError(failure).Relayed {
			// The network may have come back on another subnet. Losing the address is better than losing the network.
			connect.EndpointConfig.IPAMConfig = nil
			failure = m.writer.Call(ctx, http.MethodPost, path+"/connect", nil, connect, nil)
		}
		if failure != nil && !engine.AsError(failure).Relayed {
			return failure
		}
		err = errors.Join(err, failure)
	}
	return err
}

// repairRejoin gives up on what the daemon refuses, as when the container or the network has gone.
func (m *Manager) repairRejoin(ctx context.Context, work rejoining) error {
	if err := m.finishRejoin(ctx, work); err != nil && !engine.AsError(err).Relayed {
		return err
	}
	return nil
}

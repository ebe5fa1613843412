package namespace

import (
	"context"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// startContainer is the handler of a start and a restart. It first claims the container's private ports,
// and puts right what happened to its networks while they could not be changed.
func (s *Scope) startContainer(ctx context.Context) (*api.Plan, error) {
	c, err := describe[attached](ctx, s, s.Target())
	if err != nil {
		return nil, err
	}
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	s.CompleteStart(plan)
	if c.State.Running && !s.Route.Has(engine.Restarts) {
		return plan, nil
	}
	var ports portClaim
	plan.MustFinish = true
	plan.Cleanup = append(plan.Cleanup, ports.release)
	plan.Before = append(plan.Before, func(ctx context.Context) error {
		err := s.readyToStart(ctx, c, &ports)
		if err != nil {
			s.removeUnstarted(ctx)
		}
		return err
	})
	return plan, nil
}

func (s *Scope) readyToStart(ctx context.Context, c *attached, ports *portClaim) error {
	if err := s.checkShare(ctx); err != nil {
		return err
	}
	if err := s.claimPorts(ctx, c, ports); err != nil {
		return err
	}
	if err := s.restoreNetworks(ctx, c); err != nil {
		return err
	}
	return s.settleAlias(ctx, c.ID, true)
}

// restoreNetworks makes again those of a container's networks that the host has removed. To the
// daemon a network is unused while all its containers are stopped, so a prune of the host's takes it.
func (s *Scope) restoreNetworks(ctx context.Context, c *attached) error {
	work := rejoining{Container: c.ID, Endpoints: map[string]*network.EndpointSettings{}}
	for stored, endpoint := range s.ownEndpoints(c) {
		current, err := s.peek(ctx, engine.Network, stored)
		if err != nil {
			return err
		}
		if current.ID != "" && (endpoint.NetworkID == "" || endpoint.NetworkID == current.ID) {
			continue
		}
		if current.ID == "" {
			restored, err := s.restoreNetwork(ctx, stored)
			if err != nil || !restored { // its own user removed it, and the daemon says so
				return err
			}
		}
		work.Endpoints[stored] = chosenSettings(endpoint)
	}
	return s.rejoin(ctx, work)
}

func (s *Scope) restoreNetwork(ctx context.Context, stored string) (restored bool, err error) {
	if stored == s.DefaultNetwork() {
		return true, s.makeBridge(ctx)
	}
	request, err := s.networkRecords.Get(stored)
	if request == nil {
		return false, err
	}
	err = s.makeNetwork(ctx, *request)
	if err != nil && request.IPAM != nil && len(request.IPAM.Config) > 0 { // another network may have its subnet by now
		request.IPAM.Config = nil
		err = s.makeNetwork(ctx, *request)
	}
	return true, err
}

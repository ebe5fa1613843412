package namespace

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
	"dockgate/proxy/subnets"
)

func (s *Scope) createNetwork(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	body := plan.Request.Body.(*network.CreateRequest)
	if body.Driver == "overlay" || body.Scope != "" && body.Scope != "local" || body.Ingress {
		return nil, engine.Errorf(http.StatusForbidden,
			"the namespace %q cannot have Swarm networks, which belong to the whole cluster: use the bridge driver", s.name)
	}
	body.CheckDuplicate = new(true) //nolint:staticcheck // Engines before 25 need it.
	s.storeLabels(body.Labels)
	plan.Adds = []api.Addition{{Kind: engine.Network, Address: body.Name}}
	plan.Call = func(ctx context.Context) (reply *http.Response, err error) {
		err = s.withSubnet(ctx, body, func() error {
			plan.Request.BodyChanged()
			reply, err = s.Send(context.WithoutCancel(ctx), plan.Request) //nolint:bodyclose // It is returned, or ReadError closes it.
			if err != nil {
				return err
			}
			if reply.StatusCode != http.StatusCreated {
				return engine.ReadError(reply)
			}
			_ = s.networkRecords.Put(body.Name, *body) // failing that, Tend does it
			return nil
		})
		if err != nil {
			return nil, err
		}
		return reply, nil
	}
	return plan, nil
}

func (s *Scope) connectNetwork(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	body := plan.Request.Body.(*network.ConnectOptions)
	for _, ref := range s.RefsIn(engine.ContainerField) {
		body.EndpointConfig = s.withAlias(s.Target().Address, body.EndpointConfig, ref.Name())
		plan.Request.BodyChanged()
	}
	if slices.ContainsFunc(s.Refs, s.isBridge) {
		s.needBridge(ctx, plan)
	}
	return plan, nil
}

func (s *Scope) removeNetwork(ctx context.Context) (*api.Plan, error) {
	if s.isBridge(s.Target()) {
		return nil, engine.Errorf(http.StatusForbidden, "bridge is a pre-defined network and cannot be removed")
	}
	plan, err := s.changeOwn(ctx)
	if err != nil {
		return nil, err
	}
	plan.After = append(plan.After, func(_ context.Context, reply *http.Response) error {
		if reply.StatusCode != http.StatusNoContent {
			return nil
		}
		return s.networkRecords.Remove(s.Target().Address)
	})
	return plan, nil
}

func (s Space) removeNetworkItem(ctx context.Context, item Item) error {
	if err := s.removeItem(ctx, item); err != nil {
		return err
	}
	return s.networkRecords.Remove(item.stored)
}

// changeOwn is the handler of a route that changes or removes an object which may be borrowed.
func (s *Scope) changeOwn(ctx context.Context) (*api.Plan, error) {
	if err := s.refuseBorrowed(); err != nil {
		return nil, err
	}
	return s.forward(ctx)
}

func (s *Scope) refuseBorrowed() error {
	if target := s.Target(); target.Borrowed {
		return engine.Errorf(http.StatusForbidden,
			"%s %q belongs to the host: the namespace %q may use it, but not change or remove it", target.Kind, target.Typed, s.name)
	}
	return nil
}

// makeNetwork makes a network that the namespace needs. One that is already there will do.
func (s *Scope) makeNetwork(ctx context.Context, request network.CreateRequest) error {
	lock, err := s.locks.Acquire(ctx, "making "+request.Name, keylock.Exclusive) // old engines let a race make two of a name
	if err != nil {
		return err
	}
	defer lock.Release()
	if found, err := s.peek(ctx, engine.Network, request.Name); err != nil || found.Name != "" {
		return err
	}
	request.CheckDuplicate = new(true) //nolint:staticcheck // Engines before 25 need it.
	err = s.withSubnet(ctx, &request, func() error {
		return s.writer.Call(context.WithoutCancel(ctx), http.MethodPost, "/networks/create", nil, request, nil)
	})
	if err != nil && engine.AsError(err).Status == http.StatusConflict {
		return nil
	}
	return err
}

// withSubnet calls create with a subnet in request. If none is left, every unused bridge gives its own back first.
func (s *Scope) withSubnet(ctx context.Context, request *network.CreateRequest, create func() error) error {
	hasQuota := s.limits.Quota.Networks != nil
	err := s.subnets.Create(ctx, request, hasQuota, create)
	if errors.Is(err, subnets.ErrNoneLeft) && s.releaseBridges(ctx, selection{everyOwner: true}, 0) == nil {
		return s.subnets.Create(ctx, request, hasQuota, create)
	}
	return err
}

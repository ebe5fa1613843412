package namespace

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/proxy/api"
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
	plan.Request.BodyChanged()
	plan.Adds = []api.Addition{{Kind: engine.Network, Address: body.Name}}
	plan.After = append(plan.After, func(_ context.Context, reply *http.Response) error {
		if reply.StatusCode == http.StatusCreated {
			_ = s.networkRecords.put(body.Name, *body) // failing that, Tend does it
		}
		return nil
	})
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
		plan.Before = append(plan.Before, s.makeBridge)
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
		return s.networkRecords.remove(s.Target().Address)
	})
	return plan, nil
}

func (s Space) removeNetworkItem(ctx context.Context, item Item) error {
	if err := s.removeItem(ctx, item); err != nil {
		return err
	}
	return s.networkRecords.remove(item.stored)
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

// explainPools adds the fix to the daemon's words for having run out of subnets.
func explainPools(message string) string {
	if strings.Contains(message, "address pools have been fully subnetted") || strings.Contains(message, "non-overlapping IPv4 address pool") {
		return message + "\nDocker's default pools end at about 31 networks for the whole host. " +
			`Remove networks that you do not need, or ask an administrator to set "default-address-pools" in the daemon's configuration.`
	}
	return message
}

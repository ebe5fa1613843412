package namespace

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/internal/keylock"
)

// withBridge makes the namespace's default network first, if the request uses it.
func (s *Scope) withBridge(ctx context.Context, send engine.Send) (*http.Response, error) {
	uses := slices.ContainsFunc(s.Refs, func(ref *engine.Ref) bool { return ref.Kind == engine.Network && ref.Address == s.prefix+bridge })
	if body, ok := s.Body.(*engine.ContainerCreate); ok {
		uses = uses || string(body.HostConfig.NetworkMode) == s.prefix+bridge
	}
	if uses {
		if _, err := s.Bridge(ctx); err != nil {
			return nil, err
		}
	}
	return send(ctx)
}

// Bridge returns the stored name of the namespace's default network, which it makes on first use.
func (s Space) Bridge(ctx context.Context) (string, error) {
	stored := s.prefix + bridge
	if found, err := s.peek(ctx, engine.Network, stored); err != nil || found.Name != "" {
		return stored, err
	}
	lock, err := s.locks.Acquire(ctx, stored, keylock.Exclusive) // old engines let a race make two of a name
	if err != nil {
		return "", err
	}
	defer lock.Release()
	request := network.CreateRequest{Name: stored, CreateOptions: network.CreateOptions{Driver: "bridge"}, CheckDuplicate: new(true)} // Engines before 25 need it
	err = s.daemon.Call(context.WithoutCancel(ctx), http.MethodPost, "/networks/create", nil, request, nil)
	if err != nil && engine.AsError(err).Status == http.StatusConflict {
		err = nil
	}
	return stored, err
}

// listNetworks shows the bridge from the start, as any Docker does. A list by label cannot hold
// it, so a namespace that only runs Compose spends no address pool on it.
func (s *Scope) listNetworks(ctx context.Context, send engine.Send) (*http.Response, error) {
	if args, _ := s.Filters(); !args.Contains("label") { // narrowNetworks has checked them
		_, _ = s.Bridge(ctx) // the list is still right without it, and a create reports the cause
	}
	return send(ctx)
}

func (s *Scope) keepBridge(context.Context) error {
	if s.Target().Address == s.prefix+bridge {
		return engine.Errorf(http.StatusForbidden, "bridge is a pre-defined network and cannot be removed")
	}
	return nil
}

func (s *Scope) admitNetwork(ctx context.Context) error {
	if body := s.Body.(*network.CreateRequest); body.Driver == "overlay" || body.Scope != "" && body.Scope != "local" || body.Ingress {
		return engine.Errorf(http.StatusForbidden, "the namespace %q cannot have Swarm networks, which belong to the whole cluster: use the bridge driver", s.name)
	}
	return s.withinQuota(ctx, func(context.Context) (Usage, error) { return Usage{Networks: 1}, nil })
}

func (s *Scope) refuseDuplicates(context.Context) error {
	s.Body.(*network.CreateRequest).CheckDuplicate = new(true) //nolint:staticcheck // Engines before 25 need it.
	s.BodyChanged()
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

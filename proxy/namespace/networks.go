package namespace

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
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
	unlock, err := s.lock(ctx, stored) // old engines let a race make two of a name
	if err != nil {
		return "", err
	}
	defer unlock()
	request := network.CreateRequest{Name: stored, CreateOptions: network.CreateOptions{Driver: "bridge"}, CheckDuplicate: new(true)} //nolint:staticcheck // Engines before 25 need it.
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
	return s.withinQuota(ctx, Usage{Networks: 1})
}

func (s *Scope) refuseDuplicates(context.Context) error {
	s.Body.(*network.CreateRequest).CheckDuplicate = new(true) //nolint:staticcheck // Engines before 25 need it.
	s.BodyChanged()
	return nil
}

// withAlias keeps a container's plain name in DNS, as the last alias. On a borrowed network it
// would clash with other namespaces' names, so there the stored name serves.
func (s *Scope) withAlias(storedNetwork string, endpoint *network.EndpointSettings, name string) *network.EndpointSettings {
	endpoint = cmp.Or(endpoint, &network.EndpointSettings{})
	if strings.HasPrefix(storedNetwork, s.prefix) {
		endpoint.Aliases = append(endpoint.Aliases, name)
	}
	return endpoint
}

// withoutAlias undoes withAlias. It leaves an equal alias that the user asked for.
func withoutAlias(aliases []string, name string) []string {
	for i, alias := range slices.Backward(aliases) {
		if alias == name {
			return slices.Delete(aliases, i, i+1)
		}
	}
	return aliases
}

func (s *Scope) aliasEndpoint(context.Context) error {
	body := s.Body.(*network.ConnectOptions)
	for _, ref := range s.refsAt("Container") {
		body.EndpointConfig = s.withAlias(s.Target().Address, body.EndpointConfig, ref.Name())
		s.BodyChanged()
	}
	return nil
}

// rename moves the alias too. The daemon can only set one on connecting, so the container leaves
// and rejoins each of the namespace's networks that does not know the new name yet.
func (s *Scope) rename(ctx context.Context, send engine.Send) (*http.Response, error) {
	var before container.InspectResponse
	if err := s.describe(ctx, s.Target(), &before); err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx) // or a client who leaves could strand it off its network
	reply, err := send(ctx)
	if err != nil || reply.StatusCode != http.StatusNoContent || before.NetworkSettings == nil {
		return reply, err
	}
	oldName, _ := s.plain(before.Name)
	newName, _ := s.plain(s.Query.Get("name"))
	for stored, old := range before.NetworkSettings.Networks {
		if old == nil || !strings.HasPrefix(stored, s.prefix) || before.State.Running && slices.Contains(old.Aliases, newName) {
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
		return nil, engine.Errorf(http.StatusInternalServerError, "the container was renamed, but could not rejoin a network: %s", engine.AsError(err).Message)
	}
	return reply, nil
}

// explainPools adds the fix to the daemon's words for having run out of subnets.
func explainPools(message string) string {
	if strings.Contains(message, "address pools have been fully subnetted") || strings.Contains(message, "non-overlapping IPv4 address pool") {
		return message + "\nDocker's default pools end at about 31 networks for the whole host. " +
			`Remove networks that you do not need, or ask an administrator to set "default-address-pools" in the daemon's configuration.`
	}
	return message
}

package adopt

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
)

// shortID is the length of an ID as an alias.
const shortID = 12

// createLike is the create that makes a container like c, with its first network. It leaves out
// what the daemon chose for the original, and refers to other objects by name.
func (p *Plan) createLike(c container.InspectResponse) container.CreateRequest {
	config, host := *c.Config, *c.HostConfig
	// Even a host name that the daemon chose stays, as servers such as RabbitMQ file their data under it.
	if host.NetworkMode.IsContainer() || host.UTSMode.IsHost() {
		config.Hostname = ""
	}
	config.MacAddress = "" //nolint:staticcheck // Inspect fills it in.
	config.Labels = p.marked(config.Labels)
	if config.Entrypoint == nil { // it was cleared, and must not be the image's again
		config.Entrypoint = []string{}
	}
	host.CgroupParent = ""
	host.ContainerIDFile = ""
	host.NetworkMode = container.NetworkMode(p.byName(firstNetwork(c)))
	host.PidMode = container.PidMode(p.byName(string(host.PidMode)))
	host.IpcMode = container.IpcMode(p.byName(string(host.IpcMode)))
	host.VolumesFrom = mapped(host.VolumesFrom, p.byName)
	host.Links = mapped(host.Links, func(link string) string { // the daemon stores "db:alias" as "/db:/web/alias"
		name, alias, _ := strings.Cut(link, ":")
		return strings.TrimPrefix(name, "/") + ":" + path.Base(alias)
	})
	// Compose hands an anonymous volume on to a recreated container by its name.
	host.Binds = mapped(host.Binds, func(text string) string {
		if bind := engine.ParseBind(text); isAnonymous(bind.Source) {
			return bind.Target
		}
		return text
	})
	host.Mounts = slices.Clone(host.Mounts)
	for i := range host.Mounts {
		if isAnonymous(host.Mounts[i].Source) {
			host.Mounts[i].Source = ""
		}
	}

	request := container.CreateRequest{Config: &config, HostConfig: &host}
	if first := string(host.NetworkMode); host.NetworkMode.IsUserDefined() {
		request.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{first: endpointLike(c, first)}}
	}
	return request
}

// networkLike is the create that makes a network like n, but for its addresses, which n still has.
func (p *Plan) networkLike(n network.Summary) network.CreateRequest {
	return network.CreateRequest{Name: n.Name, CreateOptions: network.CreateOptions{
		Driver: n.Driver, EnableIPv6: &n.EnableIPv6, Internal: n.Internal, Attachable: n.Attachable, Options: n.Options, Labels: p.marked(n.Labels),
	}}
}

// marked returns an original's labels for its copy.
func (p *Plan) marked(original map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, original)
	labels[copyLabel] = p.id
	return labels
}

// firstNetwork is the container's network mode, unless that is a network's ID or one that it has left.
func firstNetwork(c container.InspectResponse) string {
	mode, joined := c.HostConfig.NetworkMode, c.NetworkSettings.Networks
	name := string(mode)
	if mode.IsDefault() {
		name = network.NetworkBridge
	}
	switch {
	case joined[name] != nil, mode.IsContainer(), mode.IsHost():
		return string(mode)
	case len(joined) == 0:
		return network.NetworkNone
	}
	return slices.Min(slices.Collect(maps.Keys(joined)))
}

func endpointLike(c container.InspectResponse, networkName string) *network.EndpointSettings {
	old := c.NetworkSettings.Networks[networkName]
	if old == nil {
		return &network.EndpointSettings{}
	}
	aliases := slices.DeleteFunc(slices.Clone(old.Aliases), func(alias string) bool { return alias == c.ID[:shortID] })
	return &network.EndpointSettings{Aliases: aliases, Links: old.Links, DriverOpts: old.DriverOpts, IPAMConfig: old.IPAMConfig, GwPriority: old.GwPriority}
}

// byName replaces the ID of a moving object with its name, in a reference such as "container:ID" or "ID:ro".
func (p *Plan) byName(reference string) string {
	objects := p.Objects()
	return strings.Join(mapped(strings.Split(reference, ":"), func(part string) string {
		for _, o := range objects {
			if len(part) >= shortID && o.Kind != engine.Volume && strings.HasPrefix(o.Address, part) {
				return o.Name
			}
		}
		return part
	}), ":")
}

func mapped(texts []string, change func(string) string) (changed []string) {
	for _, text := range texts {
		changed = append(changed, change(text))
	}
	return changed
}

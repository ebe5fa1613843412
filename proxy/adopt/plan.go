package adopt

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/internal/suggest"
	"dockgate/proxy/namespace"
)

// Plan is what an adoption would move.
type Plan struct {
	// Grants are what the containers use of the host. A member needs them to start, enter or recreate one.
	Grants []authz.Attributes

	id         string // the move's
	namespace  string
	rights     rights
	networks   []network.Summary
	volumes    []*volume.Volume
	containers []container.InspectResponse // each after those that it needs
	// copied names the volumes whose data is copied, the anonymous ones too.
	copied []string
}

// Objects lists what moves, in the order in which it is made.
func (p *Plan) Objects() (objects []Object) {
	for _, n := range p.networks {
		objects = append(objects, Object{Kind: engine.Network, Name: n.Name, Address: n.ID})
	}
	for _, v := range p.volumes {
		objects = append(objects, Object{Kind: engine.Volume, Name: v.Name, Address: v.Name})
	}
	for _, c := range p.containers {
		objects = append(objects, Object{Kind: engine.Container, Name: nameOf(c), Address: c.ID, Running: c.State.Running, Awaits: p.awaitedBy(c)})
	}
	return objects
}

func nameOf(c container.InspectResponse) string { return strings.TrimPrefix(c.Name, "/") }

// inventory is what the daemon holds, and which of the host's containers and volumes are asked for.
type inventory struct {
	containers []container.Summary
	volumes    []*volume.Volume
	networks   []network.Summary

	// offers lists what each "project/NAME", "container/NAME" and "volume/NAME" stands for, in the last two forms.
	offers map[string][]string
	chosen map[string]bool
}

// Plan finds what names stand for, and judges the move. It changes nothing. A name is that of a
// Compose project, a container or a volume, and may start with "project/", "container/" or "volume/".
func (a *Adopter) Plan(ctx context.Context, into string, names []string) (*Plan, error) {
	host, err := a.readInventory(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := host.choose(name); err != nil {
			return nil, err
		}
	}
	plan := &Plan{id: rand.Text(), namespace: into, rights: rights{Kept: map[string][]string{}}}
	for _, row := range host.containers {
		if !host.chosen[containerKey(row)] {
			continue
		}
		var c container.InspectResponse
		if err := a.daemon.Get(ctx, "/containers/"+row.ID+"/json", nil, &c); err != nil {
			return nil, err
		}
		if c.HostConfig.AutoRemove {
			return nil, fmt.Errorf("the container %q was run with --rm, so stopping it would remove it; adopt its volumes once it has ended", nameOf(c))
		}
		plan.containers = append(plan.containers, c)
		plan.addPublicPorts(c)
	}
	plan.containers = inStartOrder(plan.containers)
	if err := plan.addStorage(host); err != nil {
		return nil, err
	}
	if err := plan.addNetworks(host); err != nil {
		return nil, err
	}
	if err := cmp.Or(plan.checkSidecars(host), a.checkNamesAreFree(ctx, plan), a.rehearse(ctx, plan)); err != nil {
		return nil, err
	}
	return plan, a.checkRoom(ctx, plan)
}

func containerKey(row container.Summary) string {
	own := slices.IndexFunc(row.Names, func(name string) bool { return strings.LastIndex(name, "/") == 0 }) // the others are links
	if own < 0 {
		return "container/" + row.ID
	}
	return "container" + row.Names[own]
}

func (a *Adopter) readInventory(ctx context.Context) (*inventory, error) {
	host := &inventory{offers: map[string][]string{}, chosen: map[string]bool{}}
	var volumes volume.ListResponse
	if err := cmp.Or(
		a.daemon.Get(ctx, "/containers/json", url.Values{"all": {"1"}}, &host.containers),
		a.daemon.Get(ctx, "/volumes", nil, &volumes),
		a.daemon.Get(ctx, "/networks", nil, &host.networks),
	); err != nil {
		return nil, err
	}
	host.volumes = volumes.Volumes
	for _, row := range host.containers {
		host.offer(containerKey(row), row.Labels)
	}
	for _, v := range host.volumes {
		if !isAnonymous(v.Name) {
			host.offer("volume/"+v.Name, v.Labels)
		}
	}
	return host, nil
}

func (h *inventory) offer(key string, labels map[string]string) {
	if _, name, _ := strings.Cut(key, "/"); namespace.IsStored(name) {
		return
	}
	h.offers[key] = []string{key}
	if project := labels[engine.ProjectLabel]; project != "" {
		h.offers["project/"+project] = append(h.offers["project/"+project], key)
	}
}

func (h *inventory) choose(name string) error {
	var found, known []string
	for key := range h.offers {
		_, plain, _ := strings.Cut(key, "/")
		if name == key || name == plain {
			found = append(found, key)
		}
		known = append(known, plain)
	}
	slices.Sort(found)
	slices.Sort(known)
	switch {
	case len(found) == 0:
		return fmt.Errorf("the host has no Compose project, container or volume %q%s", name, suggest.Hint(name, slices.Compact(known)))
	case len(found) > 1:
		return fmt.Errorf("%q could be %s: write one of those", name, strings.Join(found, " or "))
	}
	for _, key := range h.offers[found[0]] {
		h.chosen[key] = true
	}
	return nil
}

// users returns the keys of the containers for which uses is true: those that move, and those that stay.
func (h *inventory) users(uses func(container.Summary) bool) (moving, staying []string) {
	for _, row := range h.containers {
		switch key := containerKey(row); {
		case !uses(row):
		case h.chosen[key]:
			moving = append(moving, key)
		default:
			staying = append(staying, key)
		}
	}
	return moving, staying
}

func isAnonymous(volume string) bool { return engine.IsFullID(volume) }

// addStorage moves each volume whose data the daemon itself holds. Folders of the host, and volumes
// whose data lies elsewhere, stay the host's.
func (p *Plan) addStorage(host *inventory) error {
	for _, v := range host.volumes {
		moving, staying := host.users(mounting(v.Name))
		switch {
		case len(moving) == 0 && !host.chosen["volume/"+v.Name]:
		case v.Driver != "local" || len(v.Options) > 0:
			if err := p.keepVolume(v, moving); err != nil {
				return err
			}
		case len(staying) > 0:
			return fmt.Errorf("the volume %q is also used by %s: adopt that too, or remove it", v.Name, strings.Join(staying, ", "))
		case isAnonymous(v.Name) && p.mountsOfTheirOwn(moving) > 1:
			return fmt.Errorf("%s share an anonymous volume, which cannot move with both: give them a named one", strings.Join(moving, " and "))
		default:
			p.copied = append(p.copied, v.Name)
			if !isAnonymous(v.Name) { // an anonymous one is made with its container
				p.volumes = append(p.volumes, v)
			}
		}
	}
	for _, c := range p.containers {
		for _, m := range engine.MountsOf(c.HostConfig) {
			if m.Type == mount.TypeBind {
				p.rights.Kept[hostPaths] = append(p.rights.Kept[hostPaths], m.Source)
			}
		}
	}
	return nil
}

// mountsOfTheirOwn counts those of the containers that take no volumes from another.
func (p *Plan) mountsOfTheirOwn(keys []string) (count int) {
	for _, c := range p.containers {
		if slices.Contains(keys, "container"+c.Name) && len(c.HostConfig.VolumesFrom) == 0 {
			count++
		}
	}
	return count
}

// keepVolume lets the moving containers borrow a volume whose data the daemon does not hold.
func (p *Plan) keepVolume(v *volume.Volume, moving []string) error {
	if isAnonymous(v.Name) { // its copy would be a second volume on the same data
		return fmt.Errorf("%s has an anonymous volume with a driver or options, which cannot move: give it a named one", moving[0])
	}
	// A borrowed volume is not judged by what it binds.
	binds := authz.Attributes{Verb: authz.Use, Resource: hostPaths, Name: v.Options["device"]}
	if len(moving) > 0 && strings.Contains(v.Options["o"], "bind") && binds.Root() {
		return fmt.Errorf("the container %q: %w", strings.TrimPrefix(moving[0], "container/"), rootError(binds))
	}
	p.rights.Kept[hostVolumes] = append(p.rights.Kept[hostVolumes], v.Name)
	p.addGrant(authz.Attributes{Verb: authz.Use, Resource: hostVolumes, Name: v.Name})
	return nil
}

// addNetworks moves each bridge network that only the moving containers are on. Others stay the host's.
func (p *Plan) addNetworks(host *inventory) error {
	for _, n := range host.networks {
		moving, staying := host.users(func(row container.Summary) bool {
			return row.NetworkSettings != nil && row.NetworkSettings.Networks[n.Name] != nil
		})
		if len(moving) == 0 || engine.PredefinedNetwork(n.Name) {
			continue
		}
		if len(staying) > 0 || n.Driver != "bridge" {
			p.rights.Kept[hostNetworks] = append(p.rights.Kept[hostNetworks], n.Name)
			p.addGrant(authz.Attributes{Verb: authz.Use, Resource: hostNetworks, Name: n.Name})
			continue
		}
		p.networks = append(p.networks, n)
		for _, c := range p.containers {
			if on := c.NetworkSettings.Networks[n.Name]; on != nil && on.IPAMConfig != nil && on.IPAMConfig.IPv4Address+on.IPAMConfig.IPv6Address != "" {
				return fmt.Errorf("the container %q has a fixed address on %q, which gets another subnet in a namespace: "+
					"remove the container, adopt its volumes, and create it again there", nameOf(c), n.Name)
			}
		}
	}
	return nil
}

// addPublicPorts notes the fixed ports, which stay public so that the container's clients still find it.
func (p *Plan) addPublicPorts(c container.InspectResponse) {
	for _, port := range slices.Sorted(maps.Keys(c.HostConfig.PortBindings)) {
		for _, binding := range c.HostConfig.PortBindings[port] {
			if ports, ok := engine.ParsePortRange(binding.HostPort); ok && ports.First > 0 {
				p.addGrant(authz.Attributes{Verb: authz.Use, Resource: authz.HostPorts, Name: ports.String()})
			}
		}
	}
}

func (p *Plan) addGrant(a authz.Attributes) {
	known := func(other authz.Attributes) bool {
		return other.FullResource() == a.FullResource() && other.Name == a.Name
	}
	if !slices.ContainsFunc(p.Grants, known) && a.Name != authz.RandomPorts { // which everyone has by default
		p.Grants = append(p.Grants, a)
	}
}

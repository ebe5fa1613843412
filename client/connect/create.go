package connect

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-connections/nat"

	"dockgate/engine"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/portforward/wire"
)

// maxExposed bounds the ports that -P opens, as their list is the server's word.
const maxExposed = 128

// wishes is what a create asks of the user's machine.
type wishes struct {
	HostConfig struct {
		Binds           []string
		Mounts          []mount.Mount
		VolumesFrom     []string
		NetworkMode     container.NetworkMode
		PortBindings    nat.PortMap
		PublishAllPorts bool
		AutoRemove      bool
	}
}

// source is a bind source as a create spells it.
type source struct {
	// writable is set if any of its mounts is, and create if any has it made when it is missing.
	writable, create bool
}

func (w *wishes) sources() map[string]source {
	sources := map[string]source{}
	add := func(path string, writable, create bool) {
		sources[path] = source{writable: writable || sources[path].writable, create: create || sources[path].create}
	}
	for _, text := range w.HostConfig.Binds {
		if path, _, mode, ok := connectwire.SplitBind(text); ok {
			add(path, !slices.Contains(strings.Split(mode, ","), "ro"), true)
		}
	}
	for _, m := range w.HostConfig.Mounts {
		if m.Type == mount.TypeBind {
			add(m.Source, !m.ReadOnly, m.BindOptions != nil && m.BindOptions.CreateMountpoint)
		}
	}
	return sources
}

// ports returns a port for each local number that is asked for. Whatever address a binding names, it gets connect's.
func (w *wishes) ports(exposed nat.PortSet) (ports []*port) {
	if mode := w.HostConfig.NetworkMode; mode == "host" || mode.IsNone() { // the daemon publishes nothing
		return nil
	}
	bindings := nat.PortMap{}
	for _, name := range slices.Sorted(maps.Keys(exposed))[:min(len(exposed), maxExposed)] {
		bindings[name] = nil
	}
	maps.Copy(bindings, w.HostConfig.PortBindings)
	for _, name := range slices.Sorted(maps.Keys(bindings)) {
		target, err := wire.ParsePort(string(name))
		if err != nil { // such as SCTP, which cannot be forwarded
			continue
		}
		var ranges []engine.PortRange
		for _, binding := range bindings[name] {
			if asked, ok := engine.ParsePortRange(binding.HostPort); ok && !slices.Contains(ranges, asked) {
				ranges = append(ranges, asked)
			}
		}
		if len(bindings[name]) == 0 { // the daemon reads it as one random port
			ranges = []engine.PortRange{{}}
		}
		for _, asked := range ranges {
			ports = append(ports, &port{Target: target, Asked: asked})
		}
	}
	return ports
}

// create sends the body as it came, offers its bind sources, and records what the container needs of this machine.
func (p *proxy) create(c call) (*http.Response, error) {
	var body []byte
	var err error
	if c.Body != nil {
		body, err = readAll(c.Body)
		if err != nil {
			return nil, err
		}
		c.Body = io.NopCloser(bytes.NewReader(body))
	}
	var asked wishes
	_ = json.Unmarshal(body, &asked) // the gateway says what is wrong with it
	sources := asked.sources()
	offers, withheld := p.folders.offer(sources)
	c.Header.Set(connectwire.MachineHeader, p.machine)
	if len(offers) > 0 {
		c.Header.Set(connectwire.BindsHeader, offers.Encode())
	}
	reply, err := p.link.RoundTrip(c.Request)
	if err == nil && reply.StatusCode == http.StatusForbidden && withheld != nil {
		return nil, engine.Errorf(reply.StatusCode, "dockgate connect cannot share a path: %v\n%s", withheld, engine.ReadError(reply).Message)
	}
	if !succeeded(reply, err) {
		return reply, err
	}
	id, err := createdID(reply)
	if err != nil {
		return nil, err
	}
	r := &record{ID: id, Name: nameInQuery(c), AutoRemove: asked.HostConfig.AutoRemove}
	if err := p.record(c.Context(), r, &asked, offers, offers.Mirrored(reply.Header)); err != nil {
		p.discard(id)
		return nil, err
	}
	reply.Header.Del(connectwire.MirroredHeader)
	return reply, nil
}

func (p *proxy) record(ctx context.Context, r *record, asked *wishes, offers connectwire.Offers, mirrored []string) error {
	var described struct {
		Config struct{ ExposedPorts nat.PortSet }
	}
	if asked.HostConfig.PublishAllPorts { // the image's ports count too
		if err := p.link.get(ctx, "/containers/"+r.ID+"/json", &described); err != nil {
			return err
		}
	}
	if !p.hostWide { // such a user's ports are the host's, which may be this machine
		r.Ports = asked.ports(described.Config.ExposedPorts)
	}
	for _, text := range asked.HostConfig.VolumesFrom {
		name, _, _ := strings.Cut(text, ":")
		if other := p.containers.find(name); other != nil {
			r.Binds = append(r.Binds, other.Binds...)
		}
	}
	if r.Ports == nil && r.Binds == nil && len(mirrored) == 0 {
		p.containers.rename(r, r.Name) // takes the name from an old record
		return nil
	}
	if r.Name == "" {
		defer p.promptList() // to learn the one that the daemon chose
	}
	if len(mirrored) == 0 {
		return p.containers.add(r)
	}
	if err := p.folders.share(ctx, r, asked.sources(), offers, mirrored); err != nil {
		return engine.Errorf(http.StatusBadRequest, "dockgate connect cannot share a path: %v", err)
	}
	return nil
}

// discard removes a container that was created, but cannot have what it asked for. One that runs stays.
func (p *proxy) discard(id string) {
	ctx, cancel := context.WithTimeout(p.life, answerTime)
	defer cancel()
	body, err := p.link.open(ctx, http.MethodDelete, "/containers/"+id+"?v=1")
	if err != nil {
		p.log.Warn("cannot remove a container that cannot be started", "container", id, "error", err)
		return
	}
	_ = body.Close()
}

package connect

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/container"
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
		NetworkMode     container.NetworkMode
		PortBindings    nat.PortMap
		PublishAllPorts bool
	}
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

// create sends the body as it came, and records what the container needs of this machine.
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
	c.Header.Set(connectwire.MachineHeader, p.machine)
	reply, err := p.link.RoundTrip(c.Request)
	if !succeeded(reply, err) {
		return reply, err
	}
	id, err := createdID(reply)
	if err != nil {
		return nil, err
	}
	r := &record{ID: id, Name: nameInQuery(c)}
	if err := p.record(c.Context(), r, &asked); err != nil {
		p.discard(id)
		return nil, err
	}
	return reply, nil
}

func (p *proxy) record(ctx context.Context, r *record, asked *wishes) error {
	var described struct {
		Config struct{ ExposedPorts nat.PortSet }
	}
	if asked.HostConfig.PublishAllPorts { // the image's ports count too
		if err := p.link.get(ctx, "/containers/"+r.ID+"/json", &described); err != nil {
			return err
		}
	}
	r.Ports = asked.ports(described.Config.ExposedPorts)
	if r.Ports == nil {
		p.containers.rename(r, r.Name) // takes the name from an old record
		return nil
	}
	if r.Name == "" {
		defer p.promptList() // to learn the one that the daemon chose
	}
	return p.containers.add(r)
}

// discard removes a container that was created, but cannot have what it asked for.
func (p *proxy) discard(id string) {
	ctx, cancel := context.WithTimeout(p.life, answerTime)
	defer cancel()
	body, err := p.link.open(ctx, http.MethodDelete, "/containers/"+id+"?v=1")
	if err != nil {
		p.log.Warn("cannot remove a container whose create failed", "container", id, "error", err)
		return
	}
	_ = body.Close()
}

//go:build !windows

package audit

import (
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

// maxListed is how many ports or tags an event shows.
const maxListed = 32

// addDetails records what a run, an exec or a build asks for, in the user's words.
func (c *Call) addDetails(e *Event) {
	switch body := c.Body.(type) {
	case *container.ExecOptions:
		e.Command = safeCommand(body.Cmd)
	case *engine.ContainerCreate:
		e.Image = safeText(body.Image, maxText)
		e.Command = safeCommand(slices.Concat(body.Entrypoint, body.Cmd))
		e.Ports = safeList(publishedPorts(&body.HostConfig))
	}
	if c.Route.Has(engine.Builds) {
		e.Tags = safeList(slices.Concat(c.Query["t"], c.Tags))
	}
}

// publishedPorts spells each binding as the flag -p does. The flag -P is "all".
func publishedPorts(host *container.HostConfig) (ports []string) {
	if host.PublishAllPorts {
		ports = append(ports, "all")
	}
	for _, port := range slices.Sorted(maps.Keys(host.PortBindings)) {
		for _, binding := range host.PortBindings[port] {
			outside := binding.HostPort
			if binding.HostIP != "" {
				outside = net.JoinHostPort(binding.HostIP, outside)
			}
			ports = append(ports, strings.TrimPrefix(outside+":"+strings.TrimSuffix(string(port), "/tcp"), ":"))
		}
	}
	return ports
}

func safeList(items []string) (safe []string) {
	for _, item := range items {
		if len(safe) == maxListed {
			return append(safe, "…")
		}
		safe = append(safe, safeText(item, maxName))
	}
	return safe
}

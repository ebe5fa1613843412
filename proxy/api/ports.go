package api

import (
	"net/http"
	"strings"

	"github.com/docker/go-connections/nat"

	"dockgate/engine"
)

// KeepOwnPorts refuses to publish on a TCP port that the gateway listens on. The container would take
// it at the next boot, before the gateway starts.
func (c *Call) KeepOwnPorts(bindings nat.PortMap) error {
	for port, list := range bindings {
		for _, binding := range list {
			wanted, ok := engine.ParsePortRange(binding.HostPort)
			if !ok {
				return engine.Errorf(http.StatusBadRequest, "invalid port specification: %.40q", binding.HostPort)
			}
			for _, own := range c.OwnPorts {
				if strings.EqualFold(port.Proto(), "tcp") && wanted.Covers(engine.PortRange{First: own, Last: own}) {
					return engine.Errorf(http.StatusForbidden, "forbidden: the port %d is dockgate's own; publish on another", own)
				}
			}
		}
	}
	return nil
}

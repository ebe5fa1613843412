//go:build !windows

package main

import (
	"net/http"
	"strings"

	"dockgate/engine/daemon"
)

// upstreams lists the daemons, the primary node first.
func (s *settings) upstreams() []string {
	addresses := strings.Split(s.Upstream, ",")
	for i := range addresses {
		addresses[i] = strings.TrimSpace(addresses[i])
	}
	return addresses
}

// openDaemon returns the way to the Docker daemon, or to a Swarm's managers. It does not connect yet.
func (s *settings) openDaemon() (upstream http.RoundTripper, err error) {
	if addresses := s.upstreams(); len(addresses) > 1 {
		upstream, err = daemon.NewManagers(addresses, s.UpstreamCertPath)
	} else {
		upstream, err = daemon.Connect(s.Upstream, s.UpstreamCertPath)
	}
	if err != nil {
		return nil, usagef("DOCKGATE_UPSTREAM: %w", err)
	}
	return upstream, nil
}

package host

import (
	"encoding/json"
	"net/http"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

// build judges the parameters of POST /build. Its network mode is among the objects that it touches.
func (s *collector) build() {
	if hasShell(s.call.User) {
		s.hostsOwnUsers(localBuild)
	}
	remote := s.query("remote")
	s.when(remote != "" && remote != "client-session" && remote != "upload-request", RemoteFetch, "a build context at a URL")
	s.when(remote != "" && s.query("version") != "2", UncheckedBuild, "a Dockerfile that the classic builder fetches itself")
	s.confinement(&container.HostConfig{SecurityOpt: s.call.Query["securityopt"]})
	if s.query("version") != "2" {
		s.classicSteps()
	}
	resources := container.Resources{CgroupParent: s.query("cgroupparent")}
	if text := s.query("ulimits"); text != "" {
		if err := json.Unmarshal([]byte(text), &resources.Ulimits); err != nil {
			s.ok(engine.Errorf(http.StatusBadRequest, "error reading ulimit settings: %v", err))
		}
	}
	s.resources(&resources)
}

// UlimitNeeds lists what a resource limit of a build step asks of the host.
func UlimitNeeds(name string, soft, hard int64) []Need {
	var s collector
	s.resources(&container.Resources{Ulimits: []*container.Ulimit{{Name: name, Soft: soft, Hard: hard}}})
	return s.needs
}

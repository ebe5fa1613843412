package host

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
)

// build judges the parameters of POST /build. Its network mode is among the objects that it touches.
func (s *survey) build() {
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
	var s survey
	s.resources(&container.Resources{Ulimits: []*container.Ulimit{{Name: name, Soft: soft, Hard: hard}}})
	return s.needs
}

// BuildAdvice ends the refusal of a BuildKit container or its image. buildx asks for one when its
// builder has the docker-container driver, or when it cannot open the tunnel.
func BuildAdvice(ctx context.Context, call *authz.Call) string {
	image := call.Query.Get("fromImage")
	if body, ok := call.Body.(*engine.ContainerCreate); ok {
		image = body.Image
	}
	if !strings.Contains(image, "moby/buildkit") {
		return ""
	}
	if answer := call.Ask(ctx, authz.Attributes{Verb: "create", Resource: "builds"}); !answer.Allowed() {
		return "\nThe daemon's own builder needs no BuildKit container. For builds, this is enough:" + indent + answer.GrantCommand()
	}
	return "\nTo build without a BuildKit container, use the daemon's own builder: docker buildx use default"
}

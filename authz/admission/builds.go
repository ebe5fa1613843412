package admission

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
	s.privilege(UncheckedBuild, "docker build")
	remote := s.query("remote")
	s.when(remote != "" && remote != "client-session", RemoteFetch, "a build context at a URL")
	s.securityOptions(s.call.Query["securityopt"])
	resources := container.Resources{CgroupParent: s.query("cgroupparent")}
	if text := s.query("ulimits"); text != "" {
		if err := json.Unmarshal([]byte(text), &resources.Ulimits); err != nil {
			s.ok(engine.Errorf(http.StatusBadRequest, "error reading ulimit settings: %v", err))
		}
	}
	s.resources(&resources)
}

// buildRights are what buildx must have to use the daemon's own builder.
var buildRights = []authz.Attributes{
	{Verb: "create", Resource: "builds"},
	{Verb: authz.Use, Resource: "privileges", Name: UncheckedBuild.Name},
}

// BuildAdvice ends the refusal of a BuildKit container or its image. buildx hides a refused
// tunnel and falls back to such a container, so this is the only refusal that its user sees.
func BuildAdvice(ctx context.Context, call *authz.Call) string {
	image := call.Query.Get("fromImage")
	if body, ok := call.Body.(*engine.ContainerCreate); ok {
		image = body.Image
	}
	if !strings.Contains(image, "moby/buildkit") {
		return ""
	}
	var commands string
	for _, right := range buildRights {
		if answer := call.Ask(ctx, right); !answer.Allowed() {
			commands += indent + answer.GrantCommand()
		}
	}
	if commands == "" {
		return "\nTo build without a BuildKit container, use the daemon's own builder: docker buildx use default"
	}
	return "\nIf you ran docker build: it fell back to a BuildKit container because you may not use the daemon's own builder. For builds, this is enough:" + commands
}

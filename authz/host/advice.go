package host

import (
	"context"
	"path"
	"regexp"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
)

const ownBuilder = `To build without a BuildKit container, use the daemon's own builder: docker buildx use "$(docker context show)". ` +
	`In a GitHub workflow, give setup-buildx-action "driver: docker".`

const plainReaper = "Testcontainers' reaper works without it: set TESTCONTAINERS_RYUK_CONTAINER_PRIVILEGED=false."

// toolAdvice says what to write in the place of a tool's default. A tool is known by the image or
// the name of its container, and the first row that fits counts.
var toolAdvice = []struct {
	privilege   *Privilege
	image, name string // a part of the one, or the start of the other
	instead     string
}{
	{privilege: Privileged, image: "ryuk", instead: plainReaper},
	{privilege: Privileged, name: "testcontainers-ryuk", instead: plainReaper},
	{privilege: Privileged, image: "dind",
		instead: "To run Docker in a job, drop dind and mount the socket: -v /var/run/docker.sock:/var/run/docker.sock. " +
			"The gateway gives it your own rights."},
	{privilege: HostNetwork, name: "act-", instead: "Run act with --network bridge."},
}

// adviceForTool says how the request can do without a privilege, if it is a known tool's.
func adviceForTool(call *authz.Call, privilege string) string {
	body, ok := call.Body.(*engine.ContainerCreate)
	if !ok {
		return ""
	}
	name := strings.TrimPrefix(call.Query.Get("name"), "/")
	for _, tool := range toolAdvice {
		fits := strings.Contains(path.Base(body.Image), tool.image) && strings.HasPrefix(name, tool.name)
		if fits && tool.privilege.Name == privilege {
			return tool.instead
		}
	}
	return ""
}

// AddBuildAdvice puts [buildAdvice] after the first line of a refusal, and so before its grant.
func AddBuildAdvice(ctx context.Context, call *authz.Call, refusal *engine.Error) {
	advice := buildAdvice(ctx, call)
	if advice == "" {
		return
	}
	first, rest, _ := strings.Cut(refusal.Message, "\n")
	refusal.Message = strings.TrimSpace(first + "\n" + advice + "\n" + rest)
}

// buildAdvice says how to do without a BuildKit container, if the request is for one or for its
// image. buildx asks for one when its builder has the docker-container driver, or when it cannot
// open the tunnel.
func buildAdvice(ctx context.Context, call *authz.Call) string {
	image := call.Query.Get("fromImage")
	if body, ok := call.Body.(*engine.ContainerCreate); ok {
		image = body.Image
	}
	if !strings.Contains(image, "moby/buildkit") && !strings.HasPrefix(call.Query.Get("name"), "buildx_buildkit_") {
		return ""
	}
	answer := call.Ask(ctx, authz.Attributes{Verb: "create", Resource: "builds"})
	if !answer.Allowed() {
		return "The daemon's own builder needs no BuildKit container. For builds, this is enough:" + indent + answer.GrantCommand()
	}
	return ownBuilder
}

// clientPath matches the home folders and drives of macOS, Windows and WSL, which no server has.
var clientPath = regexp.MustCompile(`^/(Users|Volumes|private|host_mnt|var/folders|run/desktop|(mnt/)?[a-z]/Users)(/|$)`)

const ownFiles = "A bind's path is read on the server, not on your machine. For files of your own, use a volume, docker cp or a build."

// adviseOnPath puts the safer ways to a host path before its grant. It reports false if that grant
// is not worth offering.
func (r *refusal) adviseOnPath(ctx context.Context, call *authz.Call, need Need) (offer bool) {
	if need.instead != "" { // the Docker socket
		return false
	}
	switch root := (authz.Attributes{Verb: authz.Use, Resource: hostPaths, Name: need.Name}).Root(); {
	case call.BindAdvice != "" && need.confine:
		r.advise(call.BindAdvice)
	case !root || clientPath.MatchString(need.Name):
		r.advise(ownFiles)
	}
	if clientPath.MatchString(need.Name) {
		return false
	}
	if need.Resource != hostPaths || !need.confine {
		return true
	}
	readOnly := Ask(ctx, call.Checker, pathNeed(need.Name, true).question(call.User))
	const how = "mount it with :ro (or readonly) and without z, Z or propagation"
	switch {
	case readOnly.Allowed():
		r.advise("You may already read " + show(need.Name) + ": " + how + ".")
	case readOnly.Decision == authz.NoOpinion && !readOnly.Root():
		r.advise("If the container only reads it, " + how + ". That needs only:" + indent + readOnly.GrantCommand())
	}
	return true
}

package workload

import (
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/suggest"
	"dockgate/proxy/api"
	"dockgate/proxy/sandbox"
	"dockgate/proxy/sites"
)

// RoleLabel limits a container's Docker socket to what a role allows too.
const RoleLabel = "dockgate.role"

// knownLabels are all of the gateway's that a container with a socket may have.
var knownLabels = []string{RoleLabel, sandbox.Label, sites.Label}

// servicePrefix is what GitLab Runner puts before the keys of its container_labels on a job's services.
// Some versions set no plain ones there, and a service gets the socket as its job does.
const servicePrefix = "com.gitlab.gitlab-runner."

// wishes are what a container's labels ask of its socket. They can only take rights away.
type wishes struct {
	role    string
	sandbox bool
}

func (w wishes) any() bool { return w != wishes{} }

// readWishes reads the labels that the container will have, those of its image included. It refuses
// whatever looks like a misspelt one, which would otherwise leave the socket all of its user's rights.
func readWishes(ctx context.Context, call *api.Call, snapshot *policy.Snapshot) (w wishes, err error) {
	images, err := described[struct{ Config container.Config }](ctx, call, engine.ImageField)
	if err != nil {
		return w, err
	}
	labels := map[string]string{}
	for _, image := range images {
		maps.Copy(labels, image.Config.Labels)
	}
	asked := call.Body.(*engine.ContainerCreate).Labels
	for _, key := range []string{RoleLabel, sandbox.Label} {
		if value, set := asked[servicePrefix+key]; set {
			labels[key] = value
		}
	}
	maps.Copy(labels, asked)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if looksOurs(key) && !slices.Contains(knownLabels, key) {
			return w, engine.Errorf(http.StatusBadRequest, "%v", suggest.Unknown("label", key[:min(len(key), 80)], knownLabels))
		}
	}
	if value, set := labels[sandbox.Label]; set && value != "true" && value != "false" {
		return w, engine.Errorf(http.StatusBadRequest, "the label %s is %.80q: it must be true or false", sandbox.Label, value)
	}
	w.sandbox = labels[sandbox.Label] == "true"
	role, set := labels[RoleLabel]
	if !set {
		return w, nil
	}
	if err := snapshot.CheckRole(call.Namespace, role); err != nil {
		return w, engine.Errorf(http.StatusBadRequest, "the label %s: %s", RoleLabel, engine.AsError(err).Message)
	}
	w.role = role
	return w, nil
}

// looksOurs reports whether a label's key is under "dockgate.", or is one of ours with another separator.
func looksOurs(key string) bool {
	key = strings.ToLower(strings.TrimSpace(key))
	dotted := strings.NewReplacer("-", ".", "_", ".", "/", ".").Replace(key)
	return strings.HasPrefix(key, "dockgate.") || slices.Contains(knownLabels, dotted)
}

// RefuseWishes is for a gateway that gives containers no sockets. It refuses a create that would get
// the daemon's own socket, though its labels or its caller's bounds ask for less.
func RefuseWishes(ctx context.Context, call *api.Call, snapshot *policy.Snapshot) error {
	body, creates := call.Body.(*engine.ContainerCreate)
	isSocket := func(b engine.Bind) bool { return path.Base(b.Source) == socketName }
	if !creates || !slices.ContainsFunc(engine.MountsOf(&body.HostConfig), isSocket) {
		return nil
	}
	asked, err := readWishes(ctx, call, snapshot)
	if err == nil && (asked.any() || call.Identity.Bounds.Any()) {
		return engine.Errorf(http.StatusBadRequest, "this container's Docker socket must be a limited one, and this gateway gives containers none: "+
			"leave the socket out, or an administrator can set DOCKGATE_WORKLOAD_DIR")
	}
	return err
}

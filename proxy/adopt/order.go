package adopt

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// This file makes and starts each container after those that it needs.

// Compose's labels. The second has "SERVICE:CONDITION:RESTART" for each dependency, with commas between.
const (
	serviceLabel   = "com.docker.compose.service"
	dependsOnLabel = "com.docker.compose.depends_on"
)

// condition is what c's service waits for in other's, such as "service_healthy", if it depends on that.
func condition(c, other container.InspectResponse) (_ string, depends bool) {
	if c.Config.Labels[engine.ProjectLabel] != other.Config.Labels[engine.ProjectLabel] {
		return "", false
	}
	for dependency := range strings.SplitSeq(c.Config.Labels[dependsOnLabel], ",") {
		service, rest, _ := strings.Cut(dependency, ":")
		if service != "" && service == other.Config.Labels[serviceLabel] {
			awaited, _, _ := strings.Cut(rest, ":")
			return awaited, true
		}
	}
	return "", false
}

// needs reports whether c depends on other, or takes its volumes, links or namespaces from it.
func needs(c, other container.InspectResponse) bool {
	host := c.HostConfig
	references := slices.Concat(host.VolumesFrom, host.Links,
		[]string{host.NetworkMode.ConnectedContainer(), host.PidMode.Container(), host.IpcMode.Container()})
	_, depends := condition(c, other)
	return depends || slices.ContainsFunc(references, func(reference string) bool {
		name, _, _ := strings.Cut(reference, ":")
		return isCalled(other, name)
	})
}

func isCalled(c container.InspectResponse, name string) bool {
	return strings.TrimPrefix(name, "/") == nameOf(c) || len(name) >= shortID && strings.HasPrefix(c.ID, name)
}

func oldestFirst(a, b container.InspectResponse) int {
	created := func(c container.InspectResponse) time.Time {
		at, _ := time.Parse(time.RFC3339Nano, c.Created) // the daemon always gives one
		return at
	}
	return created(a).Compare(created(b))
}

// inStartOrder sorts by age where no need decides. Age alone would not do: a database that was
// recreated is younger than its clients.
func inStartOrder(containers []container.InspectResponse) (ordered []container.InspectResponse) {
	containers = slices.SortedFunc(slices.Values(containers), oldestFirst)
	seen := map[string]bool{}
	var place func(container.InspectResponse)
	place = func(c container.InspectResponse) {
		if seen[c.ID] {
			return
		}
		seen[c.ID] = true
		for _, other := range containers {
			if needs(c, other) {
				place(other)
			}
		}
		ordered = append(ordered, c)
	}
	for _, c := range containers {
		place(c)
	}
	return ordered
}

// awaitedBy names the containers that must be healthy before c starts.
func (p *Plan) awaitedBy(c container.InspectResponse) (names []string) {
	for _, other := range p.containers {
		if awaited, _ := condition(c, other); awaited == "service_healthy" {
			names = append(names, nameOf(other))
		}
	}
	return names
}

// longestWait bounds the time that all the containers of a move together wait for others' health.
const longestWait = 2 * time.Minute

// startAll starts the containers that were running. It fails only if a call was not answered: a
// container that cannot start must not keep the move in the journal, to be started at any later time.
func startAll(ctx context.Context, client *daemon.Client, objects []Object, address func(Object) string) error {
	patience := longestWait
	if deadline, hurried := ctx.Deadline(); hurried {
		patience = min(patience, time.Until(deadline)/2)
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, o := range objects {
		if !o.Running {
			continue
		}
		for _, other := range objects {
			if other.Kind == engine.Container && slices.Contains(o.Awaits, other.Name) {
				awaitHealth(waiting, client, other.path(address(other)))
			}
		}
		err := client.Call(ctx, http.MethodPost, o.path(address(o))+"/start", nil, nil, nil)
		if err != nil && !engine.AsError(err).Relayed && engine.AsError(err).Status >= http.StatusInternalServerError {
			return err
		}
	}
	return nil
}

// awaitHealth returns once a container's health check has a verdict, or none can come.
func awaitHealth(ctx context.Context, client *daemon.Client, path string) {
	for {
		var c struct{ State container.State }
		if client.Get(ctx, path+"/json", nil, &c) != nil || !c.State.Running || c.State.Health == nil || c.State.Health.Status != container.Starting {
			return
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

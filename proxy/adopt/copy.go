package adopt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/images"
)

// copy stops the originals, and makes their copies in the namespace. It starts none.
func (a *Adopter) copy(ctx context.Context, plan *Plan, work move, progress func(string)) error {
	member := a.member(plan.namespace, plan.rights)
	for _, n := range plan.networks {
		if err := member.Call(ctx, http.MethodPost, "/networks/create", nil, plan.networkLike(n), nil); err != nil {
			return err
		}
	}
	for _, v := range plan.volumes {
		options := volume.CreateOptions{Name: v.Name, Labels: plan.marked(v.Labels)}
		if err := member.Call(ctx, http.MethodPost, "/volumes/create", nil, options, nil); err != nil {
			return err
		}
	}
	for _, c := range slices.Backward(plan.containers) {
		if !c.State.Running {
			continue
		}
		progress("stopping " + nameOf(c))
		if err := a.daemon.Call(ctx, http.MethodPost, "/containers/"+c.ID+"/stop", nil, nil, nil); err != nil {
			return err
		}
	}
	lastStarts, err := a.lastStarts(ctx, plan)
	if err != nil {
		return err
	}
	for _, v := range plan.volumes {
		progress("copying the volume " + v.Name)
		if err := a.checkVolumeIsOurs(ctx, work, v.Name); err != nil {
			return err
		}
		if err := a.copyVolume(ctx, v.Name, a.namespaces.Space(plan.namespace).Stored(v.Name)); err != nil {
			return err
		}
	}
	filled := map[string]string{}
	for _, c := range plan.containers {
		progress("copying the container " + nameOf(c))
		if err := a.copyContainer(ctx, plan, member, c, filled); err != nil {
			return fmt.Errorf("the container %q: %w", nameOf(c), err)
		}
	}
	return a.checkUntouched(ctx, plan, work, lastStarts)
}

// copyContainer notes in filled the copy of each anonymous volume, by the original's name.
func (a *Adopter) copyContainer(
	ctx context.Context, plan *Plan, member *daemon.Client, c container.InspectResponse, filled map[string]string,
) (err error) {
	request := plan.createLike(c)
	request.Image, err = a.giveImage(ctx, plan, c)
	if err != nil {
		return err
	}
	var created container.CreateResponse
	if err := member.Call(ctx, http.MethodPost, "/containers/create", url.Values{"name": {nameOf(c)}}, request, &created); err != nil {
		return err
	}
	for name := range c.NetworkSettings.Networks {
		mode := request.HostConfig.NetworkMode
		if name == string(mode) || name == network.NetworkBridge && mode.IsDefault() {
			continue
		}
		connect := network.ConnectOptions{Container: created.ID, EndpointConfig: endpointLike(c, name)}
		if err := member.Call(ctx, http.MethodPost, "/networks/"+name+"/connect", nil, connect, nil); err != nil {
			return err
		}
	}

	var made container.InspectResponse
	if err := a.daemon.Get(ctx, "/containers/"+created.ID+"/json", nil, &made); err != nil {
		return err
	}
	for _, old := range c.Mounts {
		if !isAnonymous(old.Name) {
			continue
		}
		i := slices.IndexFunc(made.Mounts, func(m container.MountPoint) bool { return m.Destination == old.Destination && isAnonymous(m.Name) })
		if i < 0 {
			return fmt.Errorf("its copy has no volume at %s", old.Destination)
		}
		target := made.Mounts[i].Name
		if filled[old.Name] == target { // it has the volumes of another container
			continue
		}
		if filled[old.Name] != "" || slices.Contains(slices.Collect(maps.Values(filled)), target) {
			return fmt.Errorf("its copy would not share the anonymous volume at %s as it does: give it a named one", old.Destination)
		}
		filled[old.Name] = target
		if err := a.copyVolume(ctx, old.Name, target); err != nil {
			return err
		}
	}
	return nil
}

// giveImage gives the namespace the container's image, unless it has one of that name, and returns
// the name to create the copy from. For a container that has changed its own files, or whose image
// has no name there, that is a commit.
func (a *Adopter) giveImage(ctx context.Context, plan *Plan, c container.InspectResponse) (string, error) {
	space := images.Namespace(plan.namespace)
	var named struct{ ID string }
	if stored, err := space.Stored(engine.ImageName(c.Config.Image, false)); err == nil && !engine.MayBeID(c.Config.Image) {
		err := a.daemon.Get(ctx, "/images/"+stored+"/json", nil, &named)
		if engine.IsNotFound(err) {
			named.ID = plan.latestImage(c.Config.Image)
			err = a.daemon.Call(ctx, http.MethodPost, "/images/"+named.ID+"/tag", tagQuery(stored), nil, nil)
		}
		if err != nil {
			return "", err
		}
	}
	var changes []container.FilesystemChange
	if err := a.daemon.Get(ctx, "/containers/"+c.ID+"/changes", nil, &changes); err != nil {
		return "", err
	}
	changes = slices.DeleteFunc(changes, func(change container.FilesystemChange) bool {
		leadsToMount := func(m container.MountPoint) bool { return strings.HasPrefix(m.Destination+"/", change.Path+"/") }
		return slices.ContainsFunc(c.Mounts, leadsToMount)
	})
	if named.ID == c.Image && len(changes) == 0 {
		return c.Config.Image, nil
	}

	name := commitName(nameOf(c), c.ID)
	stored, err := space.Stored(name)
	if err != nil {
		return "", err
	}
	query := tagQuery(stored)
	query.Set("container", c.ID)
	return name, a.daemon.Call(ctx, http.MethodPost, "/commit", query, nil, nil)
}

// latestImage is the ID that a name had for the youngest container. With an older one, Compose would downgrade that container.
func (p *Plan) latestImage(name string) string {
	others := func(c container.InspectResponse) bool { return c.Config.Image != name }
	return slices.MaxFunc(slices.DeleteFunc(slices.Clone(p.containers), others), oldestFirst).Image
}

// commitName is the image of a container's own files.
func commitName(name, id string) string {
	return "adopted/" + authz.OwnNamespace(name) + ":" + id[:shortID] // any container's name fits a repository's that way
}

func tagQuery(stored string) url.Values {
	colon := strings.LastIndex(stored, ":")
	return url.Values{"repo": {stored[:colon]}, "tag": {stored[colon+1:]}}
}

// lastStarts gives the time of each original's latest start, and fails if one runs.
func (a *Adopter) lastStarts(ctx context.Context, plan *Plan) (times []string, err error) {
	for _, c := range plan.containers {
		var now container.InspectResponse
		if err := a.daemon.Get(ctx, "/containers/"+c.ID+"/json", nil, &now); err != nil {
			return nil, err
		}
		if now.State.Running {
			return nil, startedMeanwhile(c)
		}
		times = append(times, now.State.StartedAt)
	}
	return times, nil
}

func startedMeanwhile(c container.InspectResponse) error {
	return fmt.Errorf("the container %q was started again meanwhile: stop it, and try again", nameOf(c))
}

// checkVolumeIsOurs fails if a member has made or mounted the volume of that name, as a create passes for one that exists.
func (a *Adopter) checkVolumeIsOurs(ctx context.Context, work move, name string) error {
	address, err := a.findCopy(ctx, work, Object{Kind: engine.Volume, Name: name})
	if err != nil {
		return err
	}
	if address == "" {
		return fmt.Errorf("a member made the volume %q meanwhile: remove it there first", name)
	}
	return a.checkUnused(ctx, work, name, address)
}

func (a *Adopter) checkUnused(ctx context.Context, work move, name, address string) error {
	user, err := a.stranger(ctx, work, engine.Volume, address)
	if user != "" {
		return fmt.Errorf("%s took up the volume %q meanwhile", user, name)
	}
	return err
}

// checkUntouched fails if a container may have run on the data, or on its copy, since the originals stopped.
func (a *Adopter) checkUntouched(ctx context.Context, plan *Plan, work move, before []string) error {
	after, err := a.lastStarts(ctx, plan)
	if err != nil {
		return err
	}
	for i, c := range plan.containers {
		if after[i] != before[i] {
			return startedMeanwhile(c)
		}
	}
	for _, v := range plan.volumes {
		if err := cmp.Or(a.checkUnused(ctx, work, v.Name, v.Name), a.checkVolumeIsOurs(ctx, work, v.Name)); err != nil {
			return err
		}
	}
	return nil
}

func mounting(volume string) func(container.Summary) bool {
	return func(row container.Summary) bool {
		return slices.ContainsFunc(row.Mounts, func(m container.MountPoint) bool { return m.Name == volume })
	}
}

package adopt

import (
	"context"
	"fmt"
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
func (a *Adopter) copy(ctx context.Context, plan *Plan, progress func(string)) error {
	member := a.member(plan.namespace, plan.rights)
	for _, n := range plan.networks {
		options := network.CreateOptions{
			Driver: n.Driver, EnableIPv6: &n.EnableIPv6, Internal: n.Internal, Attachable: n.Attachable, Options: n.Options, Labels: n.Labels,
		}
		if err := member.Call(ctx, http.MethodPost, "/networks/create", nil, network.CreateRequest{Name: n.Name, CreateOptions: options}, nil); err != nil {
			return err
		}
	}
	for _, v := range plan.volumes {
		if err := member.Call(ctx, http.MethodPost, "/volumes/create", nil, volume.CreateOptions{Name: v.Name, Labels: v.Labels}, nil); err != nil {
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
	for _, v := range plan.volumes {
		progress("copying the volume " + v.Name)
		if err := a.copyVolume(ctx, v.Name, a.namespaces.Space(plan.namespace).Stored(v.Name)); err != nil {
			return err
		}
	}
	for _, c := range plan.containers {
		progress("copying the container " + nameOf(c))
		if err := a.copyContainer(ctx, plan, member, c); err != nil {
			return fmt.Errorf("the container %q: %w", nameOf(c), err)
		}
	}
	return a.checkUntouched(ctx, plan)
}

func (a *Adopter) copyContainer(ctx context.Context, plan *Plan, member *daemon.Client, c container.InspectResponse) (err error) {
	request := plan.createLike(c)
	request.Image, err = a.giveImage(ctx, images.Namespace(plan.namespace), c)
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
		if err := member.Call(ctx, http.MethodPost, "/networks/"+url.PathEscape(name)+"/connect", nil, connect, nil); err != nil {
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
		if err := a.copyVolume(ctx, old.Name, made.Mounts[i].Name); err != nil {
			return err
		}
	}
	return nil
}

// giveImage gives the namespace the container's image, unless it has one of that name, and returns
// the name to create the copy from. For a container that has changed its own files, or whose image
// has no name there, that is a commit.
func (a *Adopter) giveImage(ctx context.Context, space images.Namespace, c container.InspectResponse) (string, error) {
	var named struct{ ID string }
	if stored, err := space.Stored(engine.ImageName(c.Config.Image, false)); err == nil && !engine.MayBeID(c.Config.Image) {
		err := a.daemon.Get(ctx, "/images/"+stored+"/json", nil, &named)
		if engine.IsNotFound(err) {
			named.ID = c.Image
			err = a.daemon.Call(ctx, http.MethodPost, "/images/"+c.Image+"/tag", tagQuery(stored), nil, nil)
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

	name := "adopted/" + authz.OwnNamespace(nameOf(c)) + ":" + c.ID[:shortID] // any container's name fits a repository's that way
	stored, err := space.Stored(name)
	if err != nil {
		return "", err
	}
	query := tagQuery(stored)
	query.Set("container", c.ID)
	return name, a.daemon.Call(ctx, http.MethodPost, "/commit", query, nil, nil)
}

func tagQuery(stored string) url.Values {
	colon := strings.LastIndex(stored, ":")
	return url.Values{"repo": {stored[:colon]}, "tag": {stored[colon+1:]}}
}

// checkUntouched fails if one of the host's containers has run on the data since it was copied.
func (a *Adopter) checkUntouched(ctx context.Context, plan *Plan) error {
	host, err := a.readInventory(ctx)
	if err != nil {
		return err
	}
	for _, c := range plan.containers {
		var now container.InspectResponse
		if err := a.daemon.Get(ctx, "/containers/"+c.ID+"/json", nil, &now); err != nil {
			return err
		}
		if now.State.Running || now.State.StartedAt != c.State.StartedAt {
			return fmt.Errorf("the container %q was started again meanwhile: stop it, and try again", nameOf(c))
		}
		host.chosen["container"+c.Name] = true
	}
	for _, v := range plan.volumes {
		if _, others := host.users(mounting(v.Name)); len(others) > 0 {
			return fmt.Errorf("%s took up the volume %q meanwhile", others[0], v.Name)
		}
	}
	return nil
}

func mounting(volume string) func(container.Summary) bool {
	return func(row container.Summary) bool {
		return slices.ContainsFunc(row.Mounts, func(m container.MountPoint) bool { return m.Name == volume })
	}
}

package engine

import (
	"maps"
	"slices"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/volume"
)

// Sharing a container's mounts or namespaces reaches as far as a process inside it.
func (c RequestField) sharing() RequestField { return c.touching().needing("create containers/exec") }
func (c RequestField) joining() RequestField { return c.touching().needing("get networks") }
func (c RequestField) mounting() RequestField {
	return c.as(Implicit).touching().needing("get volumes")
}

var newTag = inQuery("repo", Image).tagged().as(New).main()

var containerFilters = fields(
	inFilter("before", Container), inFilter("since", Container),
	inFilter("ancestor", Image), inFilter("volume", Volume), inFilter("network", Network),
)

var containerCreateFields = fields(
	inQuery("name", Container).as(New),
	inBody(ImageField, Image, func(b *ContainerCreate, rename Rename) { b.Image = rename(b.Image) }).needing("get images"),
	inBody("HostConfig.Mounts[image].Source", Image, func(b *ContainerCreate, rename Rename) {
		renameMounts(b.HostConfig.Mounts, mount.TypeImage, rename)
	}).needing("get images"),
	inBody("HostConfig.Mounts[volume].Source", Volume, func(b *ContainerCreate, rename Rename) {
		renameMounts(b.HostConfig.Mounts, mount.TypeVolume, rename)
	}).mounting(),
	inBody("HostConfig.Binds", Volume, func(b *ContainerCreate, rename Rename) {
		renameAll(b.HostConfig.Binds, volumeOfBind(rename))
	}).mounting(),
	inBody(VolumesFromField, Container, func(b *ContainerCreate, rename Rename) {
		renameAll(b.HostConfig.VolumesFrom, beforeColon(rename))
	}).sharing(),
	inBody("HostConfig.PidMode", Container, func(b *ContainerCreate, rename Rename) {
		b.HostConfig.PidMode = containerOfMode(b.HostConfig.PidMode, rename)
	}).sharing(),
	inBody("HostConfig.IpcMode", Container, func(b *ContainerCreate, rename Rename) {
		b.HostConfig.IpcMode = containerOfMode(b.HostConfig.IpcMode, rename)
	}).sharing(),
	inBody("HostConfig.NetworkMode[container]", Container, func(b *ContainerCreate, rename Rename) {
		b.HostConfig.NetworkMode = containerOfMode(b.HostConfig.NetworkMode, rename)
	}).sharing(),
	inBody(NetworkModeField, Network, func(b *ContainerCreate, rename Rename) {
		b.HostConfig.NetworkMode = networkOfMode(b.HostConfig.NetworkMode, rename)
	}).joining(),
	// A link on the default bridge copies the other container's environment. An endpoint's
	// links are only DNS aliases, and reach nothing that its network does not.
	inBody(LinksField, Container, func(b *ContainerCreate, rename Rename) {
		renameAll(b.HostConfig.Links, containerOfLink(rename))
	}).needing("get containers/env"),
	inBody("NetworkingConfig.EndpointsConfig.*.NetworkID", Network, func(b *ContainerCreate, rename Rename) {
		for _, endpoint := range b.endpoints() {
			endpoint.NetworkID = rename(endpoint.NetworkID)
		}
	}).takingID().joining(),
	inBody("NetworkingConfig.EndpointsConfig", Network, func(b *ContainerCreate, rename Rename) {
		renameKeys(b.NetworkingConfig.EndpointsConfig, rename)
	}).joining(),
)

func (b *ContainerCreate) endpoints() (endpoints []*network.EndpointSettings) {
	for _, name := range slices.Sorted(maps.Keys(b.NetworkingConfig.EndpointsConfig)) {
		if endpoint := b.NetworkingConfig.EndpointsConfig[name]; endpoint != nil {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints
}

func renameMounts(mounts []mount.Mount, kind mount.Type, rename Rename) {
	for i, m := range mounts {
		if m.Type == kind {
			mounts[i].Source = rename(m.Source)
		}
	}
}

var buildFields = fields(
	inQuery("t", Image).as(New),
	inBuildNetworkMode("?networkmode[container]", Container, containerOfMode).sharing(),
	inBuildNetworkMode("?networkmode", Network, networkOfMode).joining(),
)

func inBuildNetworkMode(where FieldName, kind Kind, part func(string, Rename) string) RequestField {
	parameter := inQuery("networkmode", kind)
	return RequestField{Where: where, Kind: kind, each: func(r *Request, rename Rename) {
		parameter.each(r, func(mode string) string { return part(mode, rename) })
	}}
}

var volumeCreateFields = fields(
	inBody("Name", Volume, func(b *volume.CreateOptions, rename Rename) { b.Name = rename(b.Name) }).as(New),
)

var networkCreateFields = fields(
	inBody("Name", Network, func(b *network.CreateRequest, rename Rename) { b.Name = rename(b.Name) }).as(New),
	inBody("ConfigFrom.Network", Network, func(b *network.CreateRequest, rename Rename) {
		if b.ConfigFrom != nil {
			b.ConfigFrom.Network = rename(b.ConfigFrom.Network)
		}
	}).joining(),
)

var connectFields = fields(
	inPath(Network).touching(),
	inBody(ContainerField, Container, func(b *network.ConnectOptions, rename Rename) {
		b.Container = rename(b.Container)
	}).touching().needing("update containers"),
	inBody("EndpointConfig.NetworkID", Network, func(b *network.ConnectOptions, rename Rename) {
		if b.EndpointConfig != nil {
			b.EndpointConfig.NetworkID = rename(b.EndpointConfig.NetworkID)
		}
	}).takingID().touching().needing("update networks/connect"),
)

var disconnectFields = fields(
	inPath(Network),
	inBody(ContainerField, Container, func(b *network.DisconnectOptions, rename Rename) {
		b.Container = rename(b.Container)
	}).touching().needing("update containers"),
)

var serviceFields = fields(
	inBody("TaskTemplate.Networks.Target", Network, func(b *swarm.ServiceSpec, rename Rename) {
		//nolint:staticcheck // The daemon reads the top-level list below API 1.44.
		for _, attachments := range [][]swarm.NetworkAttachmentConfig{b.TaskTemplate.Networks, b.Networks} {
			for i := range attachments {
				attachments[i].Target = rename(attachments[i].Target)
			}
		}
	}).joining(),
	inTask("Mounts[volume].Source", Volume, func(spec *swarm.ContainerSpec, rename Rename) {
		renameMounts(spec.Mounts, mount.TypeVolume, rename)
	}).mounting(),
	inTask("Secrets.SecretID", Secret, func(spec *swarm.ContainerSpec, rename Rename) {
		for _, secret := range spec.Secrets {
			if secret != nil {
				secret.SecretID = rename(secret.SecretID)
			}
		}
	}).needing("get secrets"),
	inTask("Configs.ConfigID", Config, func(spec *swarm.ContainerSpec, rename Rename) {
		for _, config := range spec.Configs {
			if config != nil {
				config.ConfigID = rename(config.ConfigID)
			}
		}
	}).needing("get configs"),
)

func inTask(field FieldName, kind Kind, each func(*swarm.ContainerSpec, Rename)) RequestField {
	return inBody("TaskTemplate.ContainerSpec."+field, kind, func(b *swarm.ServiceSpec, rename Rename) {
		if b.TaskTemplate.ContainerSpec != nil {
			each(b.TaskTemplate.ContainerSpec, rename)
		}
	})
}

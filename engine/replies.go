package engine

import (
	"bytes"
	"slices"
)

func under(prefix string, replyFields []ReplyField) []ReplyField {
	moved := slices.Clone(replyFields)
	for i := range moved {
		moved[i].Path = prefix + moved[i].Path
	}
	return moved
}

// ProjectLabel holds the name of the Compose project that an object belongs to. It is mapped as a name is.
const ProjectLabel = "com.docker.compose.project"

// ProjectField is the path of [ProjectLabel] below an object's labels.
const ProjectField = `."` + ProjectLabel + `"`

var (
	containerFields = []ReplyField{
		{"Names", Container, Owner},
		{"Labels" + ProjectField, Container, Mention},
		{"Image", Image, Mention},
		{"ImageManifestDescriptor.annotations", Image, Whole},
		{"HostConfig.NetworkMode", Network, Mention},
		{"NetworkSettings.Networks.{}", Network, Mention},
		{"Mounts.[].Name", Volume, Mention},
	}
	volumeFields  = []ReplyField{{"", Volume, Owner}}
	networkFields = []ReplyField{
		{"Name", Network, Owner},
		{"Labels" + ProjectField, Network, Mention},
		{"ConfigFrom.Network", Network, Mention},
		{"Containers.*.Name", Container, Owner},
		{"Services", Service, Private},
		{"Peers", Node, Private},
		{"Status", Network, Private}, // counts the addresses in use
	}

	containerDetail = NewReplySchema(
		ReplyField{"Name", Container, Owner},
		ReplyField{"State.Error", Container, Prose},
		ReplyField{"Config.Image", Image, Mention},
		ReplyField{"Config.Labels" + ProjectField, Container, Mention},
		ReplyField{"ImageManifestDescriptor.annotations", Image, Whole},
		ReplyField{"HostConfig.NetworkMode", Network, Mention},
		ReplyField{"HostConfig.Binds.[]", Volume, Mention},
		ReplyField{"HostConfig.Mounts.[].Source", Volume, Mention},
		ReplyField{"HostConfig.VolumesFrom.[]", Container, Mention},
		ReplyField{"Mounts.[].Name", Volume, Mention},
		ReplyField{"NetworkSettings", Network, Whole},
	)
	containerStats = NewReplySchema(ReplyField{"name", Container, Mention})
	containerList  = NewReplySchema(under("[].", containerFields)...)
	volumeDetail   = NewReplySchema(volumeFields...)
	volumeList     = NewReplySchema(under("Volumes.[].", volumeFields)...)
	networkDetail  = NewReplySchema(networkFields...)
	networkList    = NewReplySchema(under("[].", networkFields)...)
	diskUsage      = NewReplySchema(slices.Concat(
		under("Containers.[].", containerFields), under("ContainerUsage.Items.[].", containerFields),
		under("Volumes.[].", volumeFields), under("VolumeUsage.Items.[].", volumeFields),
	)...)
)

var (
	configEnv = NewReplySchema(
		ReplyField{Path: "Config.Env.[]", Form: Assignment},
		ReplyField{Path: "ContainerConfig.Env.[]", Form: Assignment},
		// The command of an old image's last step can be an ENV line.
		ReplyField{Path: "ContainerConfig.Cmd.[]", Form: Whole})
	// A step's text holds ENV lines and the values of build arguments.
	historyEnv = NewReplySchema(ReplyField{Path: "[].CreatedBy", Form: Whole})
	taskFields = []ReplyField{
		{Path: "ContainerSpec.Env.[]", Form: Assignment},
		{Path: "PluginSpec.env.[]", Form: Assignment},
		{Path: "PluginSpec.Env.[]", Form: Assignment},
	}
)

func taskEnv(prefix string) *ReplySchema { return NewReplySchema(under(prefix, taskFields)...) }

func serviceEnv(prefix string) *ReplySchema {
	current := under(prefix+"Spec.TaskTemplate.", taskFields)
	previous := under(prefix+"PreviousSpec.TaskTemplate.", taskFields)
	return NewReplySchema(slices.Concat(current, previous)...)
}

func pluginEnv(prefix string) *ReplySchema {
	return NewReplySchema(
		ReplyField{Path: prefix + "Settings.Env.[]", Form: Assignment},
		ReplyField{Path: prefix + "Config.Env.[].Value", Form: Whole},
	)
}

// BlankEnv is the [Visit] for Route.Env: it keeps the names of variables and drops their values.
func BlankEnv(field *ReplyField, value []byte) ([]byte, error) {
	if field.Form == Whole {
		return []byte(`""`), nil
	}
	if end := bytes.IndexByte(value, '=') + 1; end > 0 {
		return append(value[:end:end], '"'), nil
	}
	return value, nil
}

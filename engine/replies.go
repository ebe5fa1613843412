package engine

import (
	"bytes"
	"slices"
)

func under(prefix string, spots []Spot) []Spot {
	moved := slices.Clone(spots)
	for i := range moved {
		moved[i].Path = prefix + moved[i].Path
	}
	return moved
}

var (
	containerSpots = []Spot{
		{"Id", Container, ID},
		{"Names", Container, Owner},
		{"Image", Image, Mention},
		{"ImageManifestDescriptor.annotations", Image, Whole},
		{"HostConfig.NetworkMode", Network, Mention},
		{"NetworkSettings.Networks.{}", Network, Mention},
		{"Mounts.[].Name", Volume, Mention},
	}
	volumeSpots  = []Spot{{"", Volume, Owner}}
	networkSpots = []Spot{
		{"Name", Network, Owner},
		{"ConfigFrom.Network", Network, Mention},
		{"Containers.*.Name", Container, Owner},
		{"Services", Service, Private},
		{"Peers", Node, Private},
		{"Status", Network, Private}, // counts the addresses in use
	}

	containerDetail = NewShape(
		Spot{"Name", Container, Owner},
		Spot{"State.Error", Container, Prose},
		Spot{"Config.Image", Image, Mention},
		Spot{"ImageManifestDescriptor.annotations", Image, Whole},
		Spot{"HostConfig.NetworkMode", Network, Mention},
		Spot{"HostConfig.Binds.[]", Volume, Mention},
		Spot{"HostConfig.Mounts.[].Source", Volume, Mention},
		Spot{"HostConfig.VolumesFrom.[]", Container, Mention},
		Spot{"Mounts.[].Name", Volume, Mention},
		Spot{"NetworkSettings", Network, Whole},
	)
	containerStats = NewShape(Spot{"name", Container, Mention})
	containerList  = NewShape(under("[].", containerSpots)...)
	volumeDetail   = NewShape(volumeSpots...)
	volumeList     = NewShape(under("Volumes.[].", volumeSpots)...)
	networkDetail  = NewShape(networkSpots...)
	networkList    = NewShape(under("[].", networkSpots)...)
	diskUsage      = NewShape(slices.Concat(
		under("Containers.[].", containerSpots), under("ContainerUsage.Items.[].", containerSpots),
		under("Volumes.[].", volumeSpots), under("VolumeUsage.Items.[].", volumeSpots),
	)...)
)

var (
	configEnv = NewShape(Spot{Path: "Config.Env.[]", Form: Assignment}, Spot{Path: "ContainerConfig.Env.[]", Form: Assignment},
		// The command of an old image's last step can be an ENV line.
		Spot{Path: "ContainerConfig.Cmd.[]", Form: Whole})
	// A step's text holds ENV lines and the values of build arguments.
	historyEnv = NewShape(Spot{Path: "[].CreatedBy", Form: Whole})
	taskSpots  = []Spot{{Path: "ContainerSpec.Env.[]", Form: Assignment}, {Path: "PluginSpec.env.[]", Form: Assignment}, {Path: "PluginSpec.Env.[]", Form: Assignment}}
)

func taskEnv(prefix string) *Shape { return NewShape(under(prefix, taskSpots)...) }

func serviceEnv(prefix string) *Shape {
	return NewShape(slices.Concat(under(prefix+"Spec.TaskTemplate.", taskSpots), under(prefix+"PreviousSpec.TaskTemplate.", taskSpots))...)
}

func pluginEnv(prefix string) *Shape {
	return NewShape(Spot{Path: prefix + "Settings.Env.[]", Form: Assignment}, Spot{Path: prefix + "Config.Env.[].Value", Form: Whole})
}

// BlankEnv is the [Visit] for Route.Env: it keeps the names of variables and drops their values.
func BlankEnv(spot *Spot, value []byte) ([]byte, error) {
	if spot.Form == Whole {
		return []byte(`""`), nil
	}
	if end := bytes.IndexByte(value, '=') + 1; end > 0 {
		return append(value[:end:end], '"'), nil
	}
	return value, nil
}

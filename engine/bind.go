package engine

import (
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/internal/bindspec"
)

// Bind is an entry of HostConfig.Binds, as the mount that the daemon makes of it.
type Bind struct {
	mount.Mount
	// Mode is the text after the target.
	Mode string
	// Relabel is set by the mode z or Z.
	Relabel bool
	// Invalid says that the daemon will refuse the mode of this host path.
	Invalid bool
}

// ParseBind reads "/HOSTPATH:TARGET[:MODE]", "VOLUME:TARGET[:MODE]", or a lone target, which is an
// anonymous volume. It is the only reader of that syntax. A path may be one of Windows, which the
// daemon refuses and "dockgate connect" mirrors.
func ParseBind(text string) Bind {
	source, rest, hasSource := strings.Cut(text, ":")
	if !hasSource {
		return Bind{Mount: mount.Mount{Type: mount.TypeVolume, Target: text}}
	}
	target, mode, _ := strings.Cut(rest, ":")
	if !path.IsAbs(source) {
		volume := Bind{Mount: mount.Mount{Type: mount.TypeVolume, Source: source, Target: target, ReadOnly: mode == "ro"}, Mode: mode}
		var onWindows bool
		source, target, mode, onWindows = bindspec.Split(text)
		if !onWindows {
			return volume
		}
	}
	b := Bind{Mount: mount.Mount{Type: mount.TypeBind, Source: source, Target: target}, Mode: mode}
	options := strings.Split(mode, ",")
	for _, option := range options {
		switch option {
		case "", "rw", "cached", "delegated", "consistent":
		case "ro":
			b.ReadOnly = true
			b.Invalid = b.Invalid || slices.Contains(options, "rw")
		case "z", "Z":
			b.Relabel = true
		default:
			propagation := mount.Propagation(option)
			b.Invalid = b.Invalid || b.BindOptions != nil || !slices.Contains(mount.Propagations, propagation)
			b.BindOptions = &mount.BindOptions{Propagation: propagation}
		}
	}
	return b
}

// MountsOf lists a container's Mounts and Binds in one form.
func MountsOf(config *container.HostConfig) []Bind {
	var mounts []Bind
	for _, m := range config.Mounts {
		mounts = append(mounts, Bind{Mount: m})
	}
	for _, text := range config.Binds {
		mounts = append(mounts, ParseBind(text))
	}
	return mounts
}

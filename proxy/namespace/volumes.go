package namespace

import (
	"context"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
)

// findAnonymous lists the targets at which the daemon would make a volume of its own accord.
func (s *Scope) findAnonymous(ctx context.Context, body *engine.ContainerCreate) error {
	wanted := slices.Collect(maps.Keys(body.Volumes))
	for _, ref := range s.refsAt("Image") {
		var image struct{ Config container.Config }
		if err := s.describe(ctx, ref, &image); err != nil {
			return err
		}
		wanted = slices.AppendSeq(wanted, maps.Keys(image.Config.Volumes))
	}
	covered := map[string]bool{}
	for target := range body.HostConfig.Tmpfs {
		covered[target] = true // the daemon cleans every target but these
	}
	for _, m := range body.HostConfig.Mounts {
		covered[path.Clean(m.Target)] = true
	}
	for _, bind := range body.HostConfig.Binds {
		if parts := strings.Split(bind, ":"); len(parts) > 1 {
			covered[path.Clean(parts[1])] = true
		} else {
			s.anonymous = append(s.anonymous, bind)
			covered[path.Clean(bind)] = true
		}
	}
	for _, ref := range s.refsAt("HostConfig.VolumesFrom") {
		var source struct{ Mounts []container.MountPoint }
		if err := s.describe(ctx, ref, &source); err != nil {
			return err
		}
		for _, m := range source.Mounts {
			covered[m.Destination] = true
		}
	}
	slices.Sort(wanted)
	for _, declared := range wanted {
		target := path.Join("/", declared)
		if target == "/" || !path.IsAbs(declared) && !filepath.IsLocal(declared) { // no mount of ours could go on top
			return engine.Errorf(http.StatusBadRequest, "invalid volume %q in the image or the request: its path must be below /", declared)
		}
		if !covered[target] {
			s.anonymous, covered[target] = append(s.anonymous, target), true
		}
	}
	return nil
}

// labelAnonymous turns each anonymous volume into a mount with no source and with the owner's
// label: the daemon still removes it with its container, and it has an owner until then.
func (s *Scope) labelAnonymous(config *container.HostConfig) {
	config.Binds = slices.DeleteFunc(config.Binds, func(bind string) bool { return !strings.Contains(bind, ":") })
	for _, target := range s.anonymous {
		// Engines before 27 do not mark such a mount's volume as anonymous.
		options := &mount.VolumeOptions{Labels: map[string]string{"com.docker.volume.anonymous": ""}}
		if config.VolumeDriver != "" {
			options.DriverConfig = &mount.Driver{Name: config.VolumeDriver}
		}
		config.Mounts = append(config.Mounts, mount.Mount{Type: mount.TypeVolume, Target: target, VolumeOptions: options})
	}
	for i, m := range config.Mounts {
		if isAnonymous(m) {
			if m.VolumeOptions == nil {
				config.Mounts[i].VolumeOptions = &mount.VolumeOptions{}
			}
			s.label(&config.Mounts[i].VolumeOptions.Labels)
		}
	}
}

func isAnonymous(m mount.Mount) bool { return m.Type == mount.TypeVolume && m.Source == "" }

func (s *Scope) label(labels *map[string]string) {
	if *labels == nil {
		*labels = map[string]string{}
	}
	(*labels)[ownerLabel] = s.name
	s.BodyChanged()
}

func (s *Scope) labelVolume(context.Context) error {
	if body := s.Body.(*volume.CreateOptions); body.Name == "" {
		s.label(&body.Labels)
	}
	return nil
}

// For a relative path, as in "VOLUME data", the daemon makes a volume with no label whatever the
// request mounts. The namespace's own mount at "/data" goes on top of it, so it is a spare that
// never gets the container's writes, and that nobody could remove once the container is gone.

// withSpares calls remove for the container at address, and then removes its spares.
func (s Space) withSpares(ctx context.Context, address string, remove func(context.Context) error) error {
	var c struct {
		Mounts     []container.MountPoint
		HostConfig struct{ Tmpfs map[string]string }
	}
	if err := s.inspect(ctx, engine.Container, address, &c); unlessAbsent(err, address) != nil {
		return err
	}
	var spares []string
	for _, m := range c.Mounts {
		// A container that the host made may have nothing on top, and then the volume holds its data.
		_, hidden := c.HostConfig.Tmpfs["/"+m.Destination]
		if m.Type == mount.TypeVolume && !path.IsAbs(m.Destination) &&
			(hidden || slices.ContainsFunc(c.Mounts, func(top container.MountPoint) bool { return top.Destination == "/"+m.Destination })) {
			spares = append(spares, m.Name)
		}
	}
	if spares != nil {
		ctx = context.WithoutCancel(ctx) // the daemon finishes a removal whose client left
		defer s.removeUnused(ctx, spares)
	}
	return remove(ctx)
}

// removeUnused removes those of the volumes that no container has.
func (s Space) removeUnused(ctx context.Context, volumes []string) {
	for _, name := range volumes {
		_ = s.remove(ctx, engine.Volume, name, nil) // the daemon refuses the others
	}
}

func (s *Scope) removeContainer(ctx context.Context, send engine.Send) (reply *http.Response, err error) {
	if s.Bool("v") {
		return send(ctx)
	}
	err = s.withSpares(ctx, s.Target().Address, func(ctx context.Context) error {
		reply, err = send(ctx) //nolint:bodyclose // It is returned.
		return err
	})
	return reply, err
}

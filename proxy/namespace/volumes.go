package namespace

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"slices"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
	"dockgate/proxy/api"
)

func (s *Scope) createVolume(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	body := plan.Request.Body.(*volume.CreateOptions)
	s.storeLabels(body.Labels)
	if body.Name == "" {
		body.Labels = withLabel(body.Labels, ownerLabel, s.name)
	}
	plan.Request.BodyChanged()
	if !slices.ContainsFunc(s.Refs, func(ref *engine.Ref) bool { return ref.Borrowed }) {
		plan.Adds = []api.Addition{{Kind: engine.Volume, Address: body.Name}}
	}
	return plan, nil
}

// ownVolumes gives an owner to each volume that a create would make, and counts it.
func (s *Scope) ownVolumes(plan *api.Plan, from sources) error {
	body := plan.Request.Body.(*engine.ContainerCreate)
	targets, err := anonymousTargets(body, from)
	if err != nil {
		return err
	}
	config := &body.HostConfig
	config.Binds = slices.DeleteFunc(config.Binds, func(text string) bool { return engine.ParseBind(text).Target == text })
	for _, target := range targets {
		// Engines before 27 do not mark such a mount's volume as anonymous.
		options := &mount.VolumeOptions{Labels: map[string]string{"com.docker.volume.anonymous": ""}}
		if config.VolumeDriver != "" {
			options.DriverConfig = &mount.Driver{Name: config.VolumeDriver}
		}
		config.Mounts = append(config.Mounts, mount.Mount{Type: mount.TypeVolume, Target: target, VolumeOptions: options})
	}
	plan.Adds = slices.DeleteFunc(plan.Adds, func(add api.Addition) bool { return add.Kind == engine.Volume })
	// A mount with no source is still removed with its container, and its label is its owner until then.
	for i := range config.Mounts {
		m := &config.Mounts[i]
		if m.Type == mount.TypeVolume && m.Source == "" {
			m.VolumeOptions = cmp.Or(m.VolumeOptions, &mount.VolumeOptions{})
			m.VolumeOptions.Labels = withLabel(m.VolumeOptions.Labels, ownerLabel, s.name)
			plan.Adds = append(plan.Adds, api.Addition{Kind: engine.Volume})
		}
	}
	for _, ref := range s.Refs {
		add := api.Addition{Kind: engine.Volume, Address: ref.Address}
		counted := slices.ContainsFunc(plan.Adds, func(other api.Addition) bool { return other.Address == add.Address })
		if ref.Kind == engine.Volume && !ref.Borrowed && !counted {
			plan.Adds = append(plan.Adds, add)
		}
	}
	return nil
}

// anonymousTargets lists the paths at which the daemon would make a volume of its own accord.
func anonymousTargets(body *engine.ContainerCreate, from sources) (targets []string, err error) {
	covered := map[string]bool{}
	for target := range body.HostConfig.Tmpfs {
		covered[target] = true // the daemon cleans every target but these
	}
	for _, m := range engine.MountsOf(&body.HostConfig) {
		covered[path.Clean(m.Target)] = true
	}
	for _, m := range from.inherited {
		covered[m.Destination] = true
	}
	for _, text := range body.HostConfig.Binds {
		if engine.ParseBind(text).Target == text {
			targets = append(targets, text)
		}
	}
	declared := slices.AppendSeq(slices.Collect(maps.Keys(body.Volumes)), maps.Keys(from.image.Volumes))
	slices.Sort(declared)
	for _, written := range declared {
		target := path.Join("/", written)
		if target == "/" || !path.IsAbs(written) && !filepath.IsLocal(written) { // no mount of ours could go on top
			return nil, engine.Errorf(http.StatusBadRequest, "invalid volume %q in the image or the request: its path must be below /", written)
		}
		if !covered[target] {
			covered[target] = true
			targets = append(targets, target)
		}
	}
	return targets, nil
}

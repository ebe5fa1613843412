package namespace

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/pkg/namesgenerator"

	"dockgate/engine"
)

// describe decodes the inspect reply of ref into out. It fails if there is no such object.
func (s *Scope) describe(ctx context.Context, ref *engine.Ref, out any) error {
	object, err := s.lookups.Resolve(ctx, ref)
	switch {
	case err != nil:
		return err
	case object == nil:
		return missing(ref.Kind, ref.Name())
	}
	return json.Unmarshal(object.JSON, out)
}

func (s *Scope) refsAt(where string) []*engine.Ref {
	return slices.DeleteFunc(slices.Clone(s.Refs), func(ref *engine.Ref) bool { return ref.Where != where })
}

// inspectContainer sends a full ID on without a look-up, and looks further only if that was
// not the namespace's container. The reply's Owner spot is the check that counts.
func (s *Scope) inspectContainer(ctx context.Context, send engine.Send) (*http.Response, error) {
	reply, err := send(ctx)
	target := s.Target()
	if err != nil || target.Locate == nil {
		return reply, err
	}
	description, err := engine.Hold(reply)
	if err == nil && reply.StatusCode != http.StatusNotFound && (reply.StatusCode != http.StatusOK || bytes.Contains(description, []byte(`"Name":"/`+s.prefix))) {
		return reply, nil
	}
	_ = reply.Body.Close() // it was read whole
	if err != nil {
		return nil, err
	}
	byName := s.URL()
	return s.daemon.Do(ctx, http.MethodGet, strings.Replace(byName.Path, target.Address, s.prefix+target.Address, 1), s.Query, nil)
}

// findAnonymous lists the targets at which the daemon would make a volume of its own accord.
func (s *Scope) findAnonymous(ctx context.Context, body *engine.ContainerCreate) error {
	wanted := maps.Clone(body.Volumes)
	if wanted == nil {
		wanted = map[string]struct{}{}
	}
	for _, ref := range s.refsAt("Image") {
		var image struct{ Config container.Config }
		if err := s.describe(ctx, ref, &image); err != nil {
			return err
		}
		maps.Copy(wanted, image.Config.Volumes)
	}
	covered := map[string]bool{"/": true}
	for target := range body.HostConfig.Tmpfs {
		covered[path.Clean(target)] = true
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
	for _, target := range slices.Sorted(maps.Keys(wanted)) {
		if target = path.Join("/", target); !covered[target] {
			s.anonymous, covered[target] = append(s.anonymous, target), true
		}
	}
	return nil
}

func (s *Scope) rewriteContainer(ctx context.Context) error {
	body := s.Body.(*engine.ContainerCreate)
	s.BodyChanged()
	if s.Query.Get("name") == "" {
		// The suffix makes a clash too rare to need a retry.
		s.SetQuery("name", fmt.Sprintf("%s%s_%s", s.prefix, namesgenerator.GetRandomName(0), strings.ToLower(rand.Text()[:4])))
	}
	s.labelAnonymous(&body.HostConfig)

	if body.HostConfig.NetworkMode == "" {
		body.HostConfig.NetworkMode = container.NetworkMode(s.prefix + bridge)
	}
	mode := string(body.HostConfig.NetworkMode)
	if len(body.NetworkingConfig.EndpointsConfig) == 0 && strings.HasPrefix(mode, s.prefix) {
		body.NetworkingConfig.EndpointsConfig = map[string]*network.EndpointSettings{mode: nil}
	}
	name, _ := s.plain(s.Query.Get("name"))
	endpoints := body.NetworkingConfig.EndpointsConfig
	for stored, endpoint := range endpoints {
		endpoints[stored] = s.withAlias(stored, endpoint, name)
	}
	if mode == s.prefix+bridge && endpoints[mode] != nil {
		return s.moveLinks(ctx, &body.HostConfig, endpoints[mode])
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

// moveLinks keeps --link working on the namespace's bridge, where the daemon reads links from
// the endpoint only.
func (s *Scope) moveLinks(ctx context.Context, config *container.HostConfig, endpoint *network.EndpointSettings) error {
	links := slices.DeleteFunc(config.Links, func(link string) bool { return link == "" || link[0] == ':' })
	for i, ref := range s.refsAt("HostConfig.Links") {
		if err := s.describe(ctx, ref, &struct{}{}); err != nil {
			return err
		}
		_, alias, _ := strings.Cut(links[i], ":")
		endpoint.Links = append(endpoint.Links, ref.Name()+":"+path.Base(alias))
	}
	config.Links = nil
	return nil
}

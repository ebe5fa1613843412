package namespace

import (
	"cmp"
	"context"
	"crypto/rand"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/pkg/namesgenerator"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// createContainer is the handler of POST /containers/create. Each step changes one part of the
// daemon's view of the request.
func (s *Scope) createContainer(ctx context.Context) (*api.Plan, error) {
	sources, err := s.readSources(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	body := plan.Request.Body.(*engine.ContainerCreate)
	plan.Request.BodyChanged()
	plan.Adds = []api.Addition{{Kind: engine.Container, Limits: body.HostConfig.Resources}}

	s.nameContainer(plan)
	s.labelContainer(body, sources.image)
	if err := s.ownVolumes(plan, sources); err != nil {
		return nil, err
	}
	s.joinNetworks(plan)
	s.moveLinks(body)
	return plan, s.CompleteCreate(ctx, plan)
}

// sources are the objects that a new container takes settings from.
type sources struct {
	image container.Config
	// inherited are the mounts of the containers in VolumesFrom.
	inherited []container.MountPoint
}

func (s *Scope) readSources(ctx context.Context) (found sources, err error) {
	for _, ref := range s.RefsIn(engine.ImageField) {
		image, err := describe[struct{ Config container.Config }](ctx, s, ref)
		if err != nil {
			return found, err
		}
		found.image = image.Config
	}
	for _, ref := range s.RefsIn(engine.VolumesFromField) {
		source, err := describe[struct{ Mounts []container.MountPoint }](ctx, s, ref)
		if err != nil {
			return found, err
		}
		found.inherited = append(found.inherited, source.Mounts...)
	}
	for _, ref := range s.RefsIn(engine.LinksField) {
		if _, err := describe[struct{}](ctx, s, ref); err != nil {
			return found, err
		}
	}
	return found, nil
}

// nameContainer gives a name to a container that has none, as the name is its ownership.
func (s *Scope) nameContainer(plan *api.Plan) {
	plan.Name = strings.TrimPrefix(s.Query.Get("name"), "/")
	if plan.Name == "" {
		// The suffix makes a clash too rare to need a retry.
		plan.Name = namesgenerator.GetRandomName(0) + "_" + strings.ToLower(rand.Text()[:4])
		plan.Request.SetQuery("name", s.prefix+plan.Name)
	}
}

// labelContainer stores the project label, even one that the container would inherit from its image.
func (s *Scope) labelContainer(body *engine.ContainerCreate, image container.Config) {
	_, own := body.Labels[engine.ProjectLabel]
	if project, inherited := image.Labels[engine.ProjectLabel]; inherited && !own {
		body.Labels = withLabel(body.Labels, engine.ProjectLabel, project)
	}
	s.storeLabels(body.Labels)
}

// joinNetworks puts the namespace's bridge in the place of the default one, and keeps the plain name in DNS.
func (s *Scope) joinNetworks(plan *api.Plan) {
	body := plan.Request.Body.(*engine.ContainerCreate)
	if body.HostConfig.NetworkMode == "" {
		body.HostConfig.NetworkMode = container.NetworkMode(s.DefaultNetwork())
	}
	mode := string(body.HostConfig.NetworkMode)
	if len(body.NetworkingConfig.EndpointsConfig) == 0 && strings.HasPrefix(mode, s.prefix) {
		body.NetworkingConfig.EndpointsConfig = map[string]*network.EndpointSettings{mode: nil}
	}
	endpoints := body.NetworkingConfig.EndpointsConfig
	for stored, endpoint := range endpoints {
		endpoints[stored] = s.withAlias(stored, endpoint, plan.Name)
	}
	if mode == s.DefaultNetwork() || slices.ContainsFunc(s.Refs, s.isBridge) {
		plan.Before = append(plan.Before, s.makeBridge)
	}
}

// moveLinks keeps --link working on the namespace's bridge, where the daemon reads links from
// the endpoint only.
func (s *Scope) moveLinks(body *engine.ContainerCreate) {
	endpoint := body.NetworkingConfig.EndpointsConfig[s.DefaultNetwork()]
	if string(body.HostConfig.NetworkMode) != s.DefaultNetwork() || endpoint == nil {
		return
	}
	for _, link := range s.Body.(*engine.ContainerCreate).HostConfig.Links {
		typed, alias, _ := strings.Cut(link, ":")
		for _, ref := range s.RefsIn(engine.LinksField) {
			if ref.Typed == typed {
				endpoint.Links = append(endpoint.Links, ref.Name()+":"+path.Base(cmp.Or(alias, typed)))
			}
		}
	}
	body.HostConfig.Links = nil
}

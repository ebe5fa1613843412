package namespace

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/pkg/namesgenerator"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/sent"
	"dockgate/proxy/sites"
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
	plan.Adds = []api.Addition{{Kind: engine.Container}}

	s.nameContainer(plan)
	s.labelContainer(body, sources.image)
	if err := s.ownVolumes(plan, sources); err != nil {
		return nil, err
	}
	s.joinNetworks(ctx, plan)
	var record sent.Record
	if err := s.moveLinks(ctx, plan, sources.image, &record); err != nil {
		return nil, err
	}
	if err := s.publishPorts(ctx, plan, sources.image, &record); err != nil {
		return nil, err
	}
	s.keepToShare(plan, &record)
	if err := s.CompleteCreate(ctx, plan, record, s.Text); err != nil {
		return nil, err
	}
	send := plan.Call
	plan.MustFinish = true
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		return s.createOwningVolumes(ctx, plan, sources, send)
	}
	return plan, nil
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
// It keeps an image from publishing the container as a site.
func (s *Scope) labelContainer(body *engine.ContainerCreate, image container.Config) {
	_, own := body.Labels[engine.ProjectLabel]
	if project, inherited := image.Labels[engine.ProjectLabel]; inherited && !own {
		body.Labels = withLabel(body.Labels, engine.ProjectLabel, project)
	}
	s.storeLabels(body.Labels)
	if _, asked := body.Labels[sites.Label]; !asked && image.Labels[sites.Label] != "" {
		body.Labels = withLabel(body.Labels, sites.Label, "")
	}
}

// joinNetworks puts the namespace's bridge in the place of the default one, and keeps the plain name in DNS.
func (s *Scope) joinNetworks(ctx context.Context, plan *api.Plan) {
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
		s.needBridge(ctx, plan)
	}
}

// createOwningVolumes sends a create, and makes sure that each of the container's volumes has an
// owner. The daemon may have used another image than the gateway read: one for another platform, or
// one that took the tag meanwhile. A container that got a volume that way is made again.
func (s *Scope) createOwningVolumes(ctx context.Context, plan *api.Plan, from sources, send engine.Send) (*http.Response, error) {
	const tries = 3
	for range tries {
		reply, err := send(ctx)
		if err != nil || reply.StatusCode != http.StatusCreated {
			return reply, err
		}
		var created container.CreateResponse
		var made struct{ Config container.Config }
		if engine.Peek(reply, &created) != nil || s.inspect(ctx, engine.Container, created.ID, &made) != nil {
			return reply, nil //nolint:nilerr // The daemon has acted, and the client must hear of it.
		}
		from.image = made.Config
		unowned, invalid := anonymousTargets(plan.Request.Body.(*engine.ContainerCreate), from)
		if invalid == nil && len(unowned) == 0 {
			return reply, nil
		}
		_ = reply.Body.Close() // it was read whole
		if err := s.removeContainerItem(ctx, Item{Kind: engine.Container, address: created.ID}); err != nil {
			return nil, err
		}
		if err := s.ownVolumes(plan, from); err != nil {
			return nil, err
		}
		if err := s.CheckQuota(ctx, plan); err != nil {
			return nil, err
		}
		plan.Request.BodyChanged()
	}
	return nil, engine.Errorf(http.StatusConflict, "the image keeps changing while the container is created; try again")
}

package namespace

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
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
// not the namespace's container. The reply's Owner field is the check that counts.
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

package images

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/progress"
)

// locate has the daemon ask the registry for the digest that named stands for, without a pull. That
// costs a GET of the manifest and ignores hosts.toml, so it is only for what a pull cannot tell.
func (v View) locate(ctx context.Context, named reference.Named, t Transfer) (reference.Canonical, error) {
	facts, err := v.Lookups.Defaults(ctx)
	if err != nil {
		return nil, err
	}
	type source struct {
		name   string
		header http.Header
	}
	sources := []source{{named.String(), t.header()}}
	if mirrors := facts.RegistryConfig.Mirrors; len(mirrors) > 0 && reference.Domain(named) == "docker.io" {
		// Under Docker Hub's name, the daemon would first ping the Hub and every mirror, and give them all the password.
		path := strings.TrimPrefix(named.String(), "docker.io")
		sources = nil
		for _, mirror := range mirrors {
			if address, err := url.Parse(mirror); err == nil {
				sources = append(sources, source{address.Host + path, http.Header{}})
			}
		}
		sources = append(sources,
			source{"registry-1.docker.io" + path, t.header()},
			source{named.String(), http.Header{}}) // for a mirror that the daemon reaches only as a mirror
	}
	var refusal error
	for _, source := range sources {
		var found registry.DistributionInspect
		request := daemon.Request{Method: http.MethodGet, Path: "/distribution/" + source.name + "/json", Header: source.header}
		reply, err := accepted(v.Daemon.Send(ctx, request)) //nolint:bodyclose // decode closes it.
		if err != nil {
			refusal = asPullError(named, engine.AsError(err))
			continue
		}
		if err := decode(reply, &found); err != nil {
			return nil, err
		}
		return reference.WithDigest(reference.TrimNamed(named), found.Descriptor.Digest)
	}
	return nil, refusal
}

// asPullError uses the words and the status that clients know from a pull.
func asPullError(named reference.Named, err *engine.Error) error {
	switch {
	case err.Cause != nil:
	case strings.Contains(err.Message, "manifest unknown"):
		return engine.Errorf(http.StatusNotFound, "manifest for %s not found: %s", reference.FamiliarString(named), err.Message)
	case err.Status == http.StatusForbidden || strings.Contains(err.Message, "denied:"):
		return engine.Errorf(http.StatusNotFound, "pull access denied for %s, repository does not exist or may require 'docker login': %s",
			reference.FamiliarName(named), err.Message)
	}
	return err
}

// isPublished reports whether the host's image with that ID is from its repository's registry. If
// not, a pull must not move its tag even for a moment: whoever can push to the registry would choose
// what the host runs under the name of its own build.
func (v View) isPublished(ctx context.Context, before *hostNames, id string, containerdStore bool, t Transfer) bool {
	return before.published[id] && (!containerdStore || v.registryHas(ctx, before.repository(), id, t))
}

// registryHas is for the containerd store, which does not say where an image came from. It pulls the
// image's digest for a platform that nobody has. That asks as any pull does, and downloads nothing.
func (v View) registryHas(ctx context.Context, repository, id string, t Transfer) bool {
	query := url.Values{"fromImage": {repository}, "tag": {id}, "platform": {"linux/none"}}
	reply, err := accepted(v.post("/images/create", query, t.header())(ctx)) //nolint:bodyclose // Follow closes it.
	if err == nil {
		err = progress.Follow(reply, func(*progress.Message) error { return nil })
	}
	return err == nil || strings.HasPrefix(engine.AsError(err).Message, "no matching manifest for ")
}

package namespace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/sent"
)

// To the daemon the namespace's bridge is a user-defined network. There it reads links from the
// endpoint only, and sets no variables for them.

// moveLinks makes --link work on the namespace's bridge as on the default one.
func (s *Scope) moveLinks(ctx context.Context, plan *api.Plan, image container.Config, record *sent.Record) error {
	body := plan.Request.Body.(*engine.ContainerCreate)
	endpoint := body.NetworkingConfig.EndpointsConfig[s.DefaultNetwork()]
	if string(body.HostConfig.NetworkMode) != s.DefaultNetwork() || endpoint == nil {
		return nil
	}
	defined := map[string]bool{} // the image's and the request's own variables win
	for _, variable := range slices.Concat(image.Env, body.Env) {
		key, _, _ := strings.Cut(variable, "=")
		defined[key] = true
	}
	size := 0
	refs := s.RefsIn(engine.LinksField)
	for _, link := range s.Body.(*engine.ContainerCreate).HostConfig.Links {
		typed, alias, _ := strings.Cut(link, ":")
		at := slices.IndexFunc(refs, func(ref *engine.Ref) bool { return ref.Typed == typed })
		if at < 0 {
			continue
		}
		linked, err := describe[struct{ Config container.Config }](ctx, s, refs[at])
		if err != nil {
			return err
		}
		alias = path.Base(cmp.Or(alias, typed))
		record.Links = append(record.Links, refs[at].Name()+":"+alias)
		variables := linkVariables(plan.Name, alias, linked.Config)
		for _, key := range slices.Sorted(maps.Keys(variables)) {
			if !defined[key] {
				defined[key] = true
				body.Env = append(body.Env, key+"="+variables[key])
				record.AddedEnv = append(record.AddedEnv, key)
				size += len(key) + len(variables[key])
			}
		}
		if size > engine.MaxBody {
			return engine.Errorf(http.StatusBadRequest, "the links would set more than %d bytes of environment variables", engine.MaxBody)
		}
	}
	endpoint.Links = append(endpoint.Links, record.Links...)
	body.HostConfig.Links = nil
	return nil
}

// linkVariables are those that Docker gives the container name for one link. The address in them is
// the alias: they are set once, and an IP address would change when the linked container restarts.
func linkVariables(name, alias string, linked container.Config) map[string]string {
	prefix := strings.ReplaceAll(strings.ToUpper(alias), "-", "_")
	variables := map[string]string{prefix + "_NAME": "/" + name + "/" + alias}
	ports := slices.SortedFunc(maps.Keys(linked.ExposedPorts), func(a, b nat.Port) int {
		return cmp.Or(cmp.Compare(tcpFirst(a), tcpFirst(b)), cmp.Compare(a.Int(), b.Int()))
	})
	for _, port := range slices.Backward(ports) { // so that the first is left in PREFIX_PORT
		address := fmt.Sprintf("%s://%s:%s", port.Proto(), alias, port.Port())
		key := fmt.Sprintf("%s_PORT_%s_%s", prefix, port.Port(), strings.ToUpper(port.Proto()))
		variables[prefix+"_PORT"] = address
		variables[key] = address
		variables[key+"_ADDR"] = alias
		variables[key+"_PORT"] = port.Port()
		variables[key+"_PROTO"] = port.Proto()
	}
	for _, variable := range linked.Env {
		if key, value, ok := strings.Cut(variable, "="); ok && key != "HOME" && key != "PATH" {
			variables[prefix+"_ENV_"+key] = value
		}
	}
	return variables
}

func tcpFirst(port nat.Port) int {
	if port.Proto() == "tcp" {
		return 0
	}
	return 1
}

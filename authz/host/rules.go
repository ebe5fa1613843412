package host

import (
	"strings"

	"github.com/docker/docker/api/types/checkpoint"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
)

// rules says what each route can ask of the host. The objects that a request touches are judged
// apart from this, by the route table's fields.
var rules = engine.Table(map[string]func(*collector){
	"POST /containers/create":     onBody((*collector).container),
	"POST /containers/{*}/update": onBody(func(s *collector, b *container.UpdateConfig) { s.resources(&b.Resources) }),
	"POST /containers/{*}/exec": onBody(func(s *collector, b *container.ExecOptions) {
		s.when(b.Privileged, Privileged, "--privileged")
	}),
	"GET /containers/{*}/top": (*collector).top,

	"POST /containers/{*}/start":           func(s *collector) { s.checkpoint(s.query("checkpoint"), s.query("checkpoint-dir")) },
	"GET /containers/{*}/checkpoints":      func(s *collector) { s.checkpoint("", s.query("dir")) },
	"DELETE /containers/{}/checkpoints/{}": func(s *collector) { s.checkpoint("", s.query("dir")) },
	"POST /containers/{*}/checkpoints": onBody(func(s *collector, b *checkpoint.CreateOptions) {
		s.checkpoint(b.CheckpointID, b.CheckpointDir)
	}),

	"POST /volumes/create":       onBody((*collector).volumeCreate),
	"PUT /volumes/{*}":           always(volumeOptions, "docker volume update"),
	"POST /networks/create":      onBody((*collector).networkCreate),
	"POST /networks/{*}/connect": onBody(func(s *collector, b *network.ConnectOptions) { s.endpoint(b.EndpointConfig) }),

	"POST /images/create":        (*collector).pullOrImport,
	"POST /images/{*}/push":      registryOfTarget("docker push"),
	"GET /distribution/{*}/json": registryOfTarget("looking up"),
	"GET /images/search":         (*collector).search,
	"POST /auth":                 onBody((*collector).login),

	"POST /build": (*collector).build, // what a Dockerfile or a tunnel asks for is judged as it comes

	"POST /services/create":    onBody((*collector).service),
	"POST /services/{}/update": onBody((*collector).service),
	"POST /secrets/create": onBody(func(s *collector, b *engine.SecretSpec) {
		s.when(b.Driver != nil && b.Driver.Name != "", plugins, "--driver")
	}),
	"POST /nodes/{}/update": onBody((*collector).nodeUpdate),
	"POST /swarm/init":      onBody(func(s *collector, b *engine.SwarmInit) { s.swarmSettings("docker swarm init", &b.Spec) }),
	"POST /swarm/update":    onBody(func(s *collector, b *engine.SwarmSpec) { s.swarmSettings("docker swarm update", b) }),
	"POST /swarm/join":      always(swarmControl, "docker swarm join"),

	"GET /plugins/privileges":   func(s *collector) { s.image("docker plugin install", s.query("remote")) },
	"POST /plugins/pull":        pluginFromRegistry("docker plugin install"),
	"POST /plugins/{*}/upgrade": pluginFromRegistry("docker plugin upgrade"),
	"POST /plugins/{*}/push":    registryOfTarget("docker plugin push"),
	"POST /plugins/create":      always(plugins, "docker plugin create"),
	"POST /plugins/{*}/enable":  always(plugins, "docker plugin enable"),
	"POST /plugins/{*}/set":     always(plugins, "docker plugin set"),
})

func onBody[T any](rule func(*collector, *T)) func(*collector) {
	return func(s *collector) { rule(s, s.call.Body.(*T)) }
}

func always(p *Privilege, flag string) func(*collector) {
	return func(s *collector) { s.privilege(p, flag) }
}

func registryOfTarget(command string) func(*collector) {
	return func(s *collector) { s.image(command, s.call.Target().Typed) }
}

func pluginFromRegistry(command string) func(*collector) {
	return func(s *collector) {
		s.privilege(plugins, command)
		s.image(command, s.query("remote"))
	}
}

func (s *collector) query(key string) string { return s.call.Query.Get(key) }

// A checkpoint describes a process with all its rights, so whoever can write one chooses them.
func (s *collector) checkpoint(name, dir string) {
	s.when(dir != "", checkpointDir, "--checkpoint-dir "+show(dir))
	s.when(strings.Contains(name, "/") || name == "..", checkpointDir, "--checkpoint "+show(name))
}

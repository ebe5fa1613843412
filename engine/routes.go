package engine

import (
	"reflect"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/checkpoint"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/volume"
)

func body[T any]() reflect.Type { return reflect.TypeFor[T]() }

// Calls that only look at a container or end it do not need the privileges that it holds.
var (
	watched = fields(inPath(Container))
	touched = fields(inPath(Container).touching())
)

var containerRoutes = []*Route{
	{Endpoint: "GET /containers/{*}/checkpoints", Right: "list containers/checkpoints", Fields: touched},
	{Endpoint: "POST /containers/{*}/checkpoints", Right: "create containers/checkpoints", Fields: touched, Body: body[checkpoint.CreateOptions]()},
	{Endpoint: "DELETE /containers/{}/checkpoints/{}", Right: "delete containers/checkpoints", Fields: touched},

	{Endpoint: "GET /containers/json", Right: "list containers", Fields: containerFilters, Reply: containerList},
	{Endpoint: "GET /containers/{*}/json", Right: "get containers", Fields: watched, Reply: containerDetail, Env: configEnv, EnvRight: "get containers/env"},
	{Endpoint: "GET /containers/{*}/logs", Right: "get containers/logs", Is: Stream | Sensitive, Fields: watched},
	{Endpoint: "GET /containers/{*}/stats", Right: "get containers/stats", Is: Stream, Fields: watched, Reply: containerStats},
	{Endpoint: "GET /containers/{*}/top", When: "ps_args", Right: "get containers/top", Fields: fields(inPath(Container).touching().needing("get containers/env"))},
	{Endpoint: "GET /containers/{*}/top", Right: "get containers/top", Fields: touched},
	{Endpoint: "GET /containers/{*}/changes", Right: "get containers/changes", Fields: touched},
	{Endpoint: "GET /containers/{*}/export", Right: "get containers/export", Is: Stream | Sensitive, Fields: touched},
	{Endpoint: "HEAD /containers/{*}/archive", Right: "get containers/archive", Is: Sensitive, Fields: touched},
	{Endpoint: "GET /containers/{*}/archive", Right: "get containers/archive", Is: Stream | Sensitive, Fields: touched},
	{Endpoint: "PUT /containers/{*}/archive", Right: "update containers/archive", Is: Upload, Fields: touched},
	{Endpoint: "GET /containers/{*}/attach/ws", Right: "create containers/attach", Is: Hijack, Fields: touched},
	{Endpoint: "POST /containers/{*}/attach", Right: "create containers/attach", Is: Hijack, Fields: touched},
	{Endpoint: "POST /containers/{*}/resize", Right: "create containers/attach", Fields: touched},
	{Endpoint: "POST /containers/create", Right: "create containers", Fields: containerCreateFields, Body: body[ContainerCreate]()},
	{Endpoint: "POST /containers/{*}/start", Right: "update containers/start", Fields: touched},
	{Endpoint: "POST /containers/{*}/stop", Right: "update containers/stop", Fields: watched},
	{Endpoint: "POST /containers/{*}/restart", Right: "update containers/restart", Fields: touched},
	{Endpoint: "POST /containers/{*}/kill", Right: "update containers/kill", Fields: touched},
	{Endpoint: "POST /containers/{*}/pause", Right: "update containers/pause", Fields: touched},
	{Endpoint: "POST /containers/{*}/unpause", Right: "update containers/unpause", Fields: touched},
	{Endpoint: "POST /containers/{*}/rename", Right: "update containers/rename", Fields: fields(inPath(Container).touching(), inQuery("name", Container).as(New))},
	{Endpoint: "POST /containers/{*}/update", Right: "update containers", Fields: touched, Body: body[container.UpdateConfig]()},
	{Endpoint: "POST /containers/{*}/wait", Right: "get containers/wait", Is: Stream, Fields: touched},
	{Endpoint: "POST /containers/prune", Right: "deletecollection containers"},
	{Endpoint: "DELETE /containers/{*}", Right: "delete containers", Fields: watched},

	{Endpoint: "POST /containers/{*}/exec", Right: "create containers/exec", Fields: touched, Body: body[container.ExecOptions]()},
	{Endpoint: "POST /exec/{*}/start", Right: "create containers/exec", Is: Hijack, Fields: fields(inPath(Exec).touching()), Body: body[container.ExecStartOptions]()},
	{Endpoint: "POST /exec/{*}/resize", Right: "create containers/exec", Fields: fields(inPath(Exec).touching())},
	{Endpoint: "GET /exec/{*}/json", Right: "create containers/exec", Fields: fields(inPath(Exec))},
}

var imageRoutes = []*Route{
	{Endpoint: "GET /images/json", Right: "list images", Fields: fields(inFilter("before", Image), inFilter("since", Image)), Reply: ImageList},
	{Endpoint: "GET /images/search", Right: "get images/search"},
	{Endpoint: "GET /images/get", Right: "get images/save", Is: Stream | Sensitive, Fields: fields(inQuery("names", Image).main().untaggedMeansAll())},
	{Endpoint: "GET /images/{*}/get", Right: "get images/save", Is: Stream | Sensitive, Fields: fields(inPath(Image).untaggedMeansAll())},
	{Endpoint: "GET /images/{*}/history", Right: "get images/history", Fields: fields(inPath(Image)), Reply: imageHistory, Env: historyEnv, EnvRight: "get images/env"},
	{Endpoint: "GET /images/{*}/json", Right: "get images", Fields: fields(inPath(Image)), Reply: imageDetail, Env: configEnv, EnvRight: "get images/env"},
	{Endpoint: "GET /images/{*}/attestations", Right: "get images/attestations", Fields: fields(inPath(Image).needing("get images/env"))},
	{Endpoint: "POST /images/load", Right: "create images/load", Is: Upload | Stream},
	{Endpoint: "POST /images/create", When: "fromImage", Right: "create images/pull", Is: Stream, Fields: fields(inQuery("fromImage", Image).tagged().as(New).main().untaggedMeansAll())},
	{Endpoint: "POST /images/create", Right: "create images/import", Is: Upload | Stream, Fields: fields(newTag)},
	{Endpoint: "POST /images/{*}/push", Right: "create images/push", Is: Stream, Fields: fields(inPath(Image).tagged().untaggedMeansAll())},
	{Endpoint: "POST /images/{*}/tag", Right: "create images/tag", Fields: fields(inPath(Image).secondary().needing("get images"), newTag)},
	{Endpoint: "POST /commit", Right: "create images/commit", Fields: fields(inQuery("container", Container).touching().needing("get containers/export", "get containers/env"), newTag), Body: body[container.Config]()},
	{Endpoint: "POST /images/prune", Right: "deletecollection images"},
	{Endpoint: "DELETE /images/{*}", Right: "delete images", Fields: fields(inPath(Image))},
	{Endpoint: "GET /distribution/{*}/json", Right: "get images/distribution", Fields: fields(inPath(Image).as(Remote))},

	{Endpoint: "POST /build", Right: "create builds", Is: Upload | Stream, Fields: buildFields},
	{Endpoint: "POST /grpc", Right: "create builds", Is: Hijack},
	{Endpoint: "POST /session", Right: "create builds", Is: Hijack},
	{Endpoint: "POST /build/cancel", Right: "delete builds"},
	{Endpoint: "POST /build/prune", Right: "deletecollection builds"},
}

var systemRoutes = []*Route{
	{Endpoint: "GET /_ping", Right: "get"},
	{Endpoint: "HEAD /_ping", Right: "get"},
	{Endpoint: "GET /version", Right: "get"},
	{Endpoint: "GET /info", Right: "get"},
	{Endpoint: "OPTIONS /{*}", Right: "options"},
	{Endpoint: "GET /debug/vars", Right: "get", Is: Sensitive},
	{Endpoint: "GET /debug/pprof/", Right: "get", Is: Sensitive},
	{Endpoint: "GET /debug/pprof/{}", Right: "get", Is: Stream | Sensitive},
	{Endpoint: "GET /events", Right: "watch events", Is: Stream},
	{Endpoint: "GET /system/df", Right: "get system/df", Reply: diskUsage},
	{Endpoint: "POST /auth", Right: "create system/login", Is: Withheld, Body: body[Login]()},
}

var volumeRoutes = []*Route{
	{Endpoint: "GET /volumes", Right: "list volumes", Reply: volumeList},
	{Endpoint: "GET /volumes/{*}", Right: "get volumes", Fields: fields(inPath(Volume)), Reply: volumeDetail},
	{Endpoint: "POST /volumes/create", Right: "create volumes", Fields: volumeCreateFields, Body: body[volume.CreateOptions](), Reply: volumeDetail},
	{Endpoint: "POST /volumes/prune", Right: "deletecollection volumes"},
	{Endpoint: "PUT /volumes/{*}", Right: "update volumes", Fields: fields(inPath(Volume)), Body: body[volume.UpdateOptions]()},
	{Endpoint: "DELETE /volumes/{*}", Right: "delete volumes", Fields: fields(inPath(Volume))},
}

var networkRoutes = []*Route{
	{Endpoint: "GET /networks", Right: "list networks", Reply: networkList},
	{Endpoint: "GET /networks/", Right: "list networks", Reply: networkList},
	{Endpoint: "GET /networks/{*}", Right: "get networks", Fields: fields(inPath(Network)), Reply: networkDetail},
	{Endpoint: "POST /networks/create", Right: "create networks", Fields: networkCreateFields, Body: body[network.CreateRequest]()},
	{Endpoint: "POST /networks/{*}/connect", Right: "update networks/connect", Fields: connectFields, Body: body[network.ConnectOptions]()},
	{Endpoint: "POST /networks/{*}/disconnect", Right: "update networks/disconnect", Fields: disconnectFields, Body: body[network.DisconnectOptions]()},
	{Endpoint: "POST /networks/prune", Right: "deletecollection networks"},
	{Endpoint: "DELETE /networks/{*}", Right: "delete networks", Fields: fields(inPath(Network))},
}

var swarmRoutes = []*Route{
	{Endpoint: "GET /swarm", Right: "get swarm", Is: Sensitive | Withheld},
	{Endpoint: "GET /swarm/unlockkey", Right: "get swarm/unlockkey", Is: Sensitive | Withheld},
	{Endpoint: "POST /swarm/init", Right: "create swarm", Is: Withheld, Body: body[SwarmInit]()},
	{Endpoint: "POST /swarm/update", Right: "update swarm", Is: Withheld, Body: body[SwarmSpec]()},
	{Endpoint: "POST /swarm/join", Right: "update swarm/join", Is: Withheld, Body: body[SwarmJoin]()},
	{Endpoint: "POST /swarm/unlock", Right: "update swarm/unlock", Is: Withheld, Body: body[SwarmUnlock]()},
	{Endpoint: "POST /swarm/leave", Right: "update swarm/leave"},

	{Endpoint: "GET /services", Right: "list services", Env: serviceEnv("[]."), EnvRight: "get services/env"},
	{Endpoint: "GET /services/{}", Right: "get services", Fields: fields(inPath(Service)), Env: serviceEnv(""), EnvRight: "get services/env"},
	{Endpoint: "GET /services/{}/logs", Right: "get services/logs", Is: Stream | Sensitive, Fields: fields(inPath(Service))},
	{Endpoint: "POST /services/create", Right: "create services", Fields: serviceFields, Body: body[swarm.ServiceSpec]()},
	// Clients send back the spec that they read, so one that read blanks would erase the environment.
	{Endpoint: "POST /services/{}/update", Right: "update services", Fields: append(fields(inPath(Service).touching().needing("get services/env")), serviceFields...), Body: body[swarm.ServiceSpec]()},
	{Endpoint: "DELETE /services/{}", Right: "delete services", Fields: fields(inPath(Service))},

	{Endpoint: "GET /tasks", Right: "list tasks", Env: taskEnv("[].Spec."), EnvRight: "get services/env"},
	{Endpoint: "GET /tasks/{}", Right: "get tasks", Fields: fields(inPath(Task)), Env: taskEnv("Spec."), EnvRight: "get services/env"},
	{Endpoint: "GET /tasks/{}/logs", Right: "get tasks/logs", Is: Stream | Sensitive, Fields: fields(inPath(Task))},

	{Endpoint: "GET /nodes", Right: "list nodes"},
	{Endpoint: "GET /nodes/{}", Right: "get nodes", Fields: fields(inPath(Node))},
	{Endpoint: "POST /nodes/{}/update", Right: "update nodes", Fields: fields(inPath(Node)), Body: body[swarm.NodeSpec]()},
	{Endpoint: "DELETE /nodes/{}", Right: "delete nodes", Fields: fields(inPath(Node))},

	{Endpoint: "GET /secrets", Right: "list secrets", Is: Sensitive},
	{Endpoint: "GET /secrets/{}", Right: "get secrets", Is: Sensitive, Fields: fields(inPath(Secret))},
	{Endpoint: "POST /secrets/create", Right: "create secrets", Is: Redacted, Body: body[SecretSpec]()},
	{Endpoint: "POST /secrets/{}/update", Right: "update secrets", Is: Redacted, Fields: fields(inPath(Secret)), Body: body[SecretSpec]()},
	{Endpoint: "DELETE /secrets/{}", Right: "delete secrets", Fields: fields(inPath(Secret))},

	{Endpoint: "GET /configs", Right: "list configs", Is: Sensitive},
	{Endpoint: "GET /configs/{}", Right: "get configs", Is: Sensitive, Fields: fields(inPath(Config))},
	{Endpoint: "POST /configs/create", Right: "create configs", Body: body[swarm.ConfigSpec]()},
	{Endpoint: "POST /configs/{}/update", Right: "update configs", Fields: fields(inPath(Config)), Body: body[swarm.ConfigSpec]()},
	{Endpoint: "DELETE /configs/{}", Right: "delete configs", Fields: fields(inPath(Config))},
}

var pluginRoutes = []*Route{
	{Endpoint: "GET /plugins", Right: "list plugins", Env: pluginEnv("[]."), EnvRight: "get plugins/env"},
	{Endpoint: "GET /plugins/{*}/json", Right: "get plugins", Fields: fields(inPath(Plugin)), Env: pluginEnv(""), EnvRight: "get plugins/env"},
	{Endpoint: "GET /plugins/privileges", Right: "get plugins/privileges"},
	{Endpoint: "POST /plugins/create", Right: "create plugins", Is: Upload},
	{Endpoint: "POST /plugins/pull", Right: "create plugins/pull", Is: Stream, Body: body[types.PluginPrivileges]()},
	{Endpoint: "POST /plugins/{*}/push", Right: "create plugins/push", Is: Stream, Fields: fields(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/upgrade", Right: "update plugins/upgrade", Is: Stream, Fields: fields(inPath(Plugin)), Body: body[types.PluginPrivileges]()},
	{Endpoint: "POST /plugins/{*}/enable", Right: "update plugins/enable", Fields: fields(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/disable", Right: "update plugins/disable", Fields: fields(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/set", Right: "update plugins", Fields: fields(inPath(Plugin)), Body: body[[]string]()},
	{Endpoint: "DELETE /plugins/{*}", Right: "delete plugins", Fields: fields(inPath(Plugin))},
}

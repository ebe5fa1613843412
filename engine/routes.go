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
	watched = cells(inPath(Container))
	touched = cells(inPath(Container).touching())
)

var containerRoutes = []*Route{
	{Endpoint: "GET /containers/{*}/checkpoints", Need: "list containers/checkpoints", Names: touched},
	{Endpoint: "POST /containers/{*}/checkpoints", Need: "create containers/checkpoints", Names: touched, Body: body[checkpoint.CreateOptions]()},
	{Endpoint: "DELETE /containers/{}/checkpoints/{}", Need: "delete containers/checkpoints", Names: touched},

	{Endpoint: "GET /containers/json", Need: "list containers", Names: containerFilters, Reply: containerList},
	{Endpoint: "GET /containers/{*}/json", Need: "get containers", Names: watched, Reply: containerDetail, Env: configEnv, EnvNeed: "get containers/env"},
	{Endpoint: "GET /containers/{*}/logs", Need: "get containers/logs", Is: Stream | Sensitive, Names: watched},
	{Endpoint: "GET /containers/{*}/stats", Need: "get containers/stats", Is: Stream, Names: watched, Reply: containerStats},
	{Endpoint: "GET /containers/{*}/top", When: "ps_args", Need: "get containers/top", Names: cells(inPath(Container).touching().needing("get containers/env"))},
	{Endpoint: "GET /containers/{*}/top", Need: "get containers/top", Names: touched},
	{Endpoint: "GET /containers/{*}/changes", Need: "get containers/changes", Names: touched},
	{Endpoint: "GET /containers/{*}/export", Need: "get containers/export", Is: Stream | Sensitive, Names: touched},
	{Endpoint: "HEAD /containers/{*}/archive", Need: "get containers/archive", Is: Sensitive, Names: touched},
	{Endpoint: "GET /containers/{*}/archive", Need: "get containers/archive", Is: Stream | Sensitive, Names: touched},
	{Endpoint: "PUT /containers/{*}/archive", Need: "update containers/archive", Is: Upload, Names: touched},
	{Endpoint: "GET /containers/{*}/attach/ws", Need: "create containers/attach", Is: Hijack, Names: touched},
	{Endpoint: "POST /containers/{*}/attach", Need: "create containers/attach", Is: Hijack, Names: touched},
	{Endpoint: "POST /containers/{*}/resize", Need: "create containers/attach", Names: touched},
	{Endpoint: "POST /containers/create", Need: "create containers", Names: containerCreateCells, Body: body[ContainerCreate]()},
	{Endpoint: "POST /containers/{*}/start", Need: "update containers/start", Names: touched},
	{Endpoint: "POST /containers/{*}/stop", Need: "update containers/stop", Names: watched},
	{Endpoint: "POST /containers/{*}/restart", Need: "update containers/restart", Names: touched},
	{Endpoint: "POST /containers/{*}/kill", Need: "update containers/kill", Names: touched},
	{Endpoint: "POST /containers/{*}/pause", Need: "update containers/pause", Names: touched},
	{Endpoint: "POST /containers/{*}/unpause", Need: "update containers/unpause", Names: touched},
	{Endpoint: "POST /containers/{*}/rename", Need: "update containers/rename", Names: cells(inPath(Container).touching(), inQuery("name", Container).as(New))},
	{Endpoint: "POST /containers/{*}/update", Need: "update containers", Names: touched, Body: body[container.UpdateConfig]()},
	{Endpoint: "POST /containers/{*}/wait", Need: "get containers/wait", Is: Stream, Names: touched},
	{Endpoint: "POST /containers/prune", Need: "deletecollection containers"},
	{Endpoint: "DELETE /containers/{*}", Need: "delete containers", Names: watched},

	{Endpoint: "POST /containers/{*}/exec", Need: "create containers/exec", Names: touched, Body: body[container.ExecOptions]()},
	{Endpoint: "POST /exec/{*}/start", Need: "create containers/exec", Is: Hijack, Names: cells(inPath(Exec).touching()), Body: body[container.ExecStartOptions]()},
	{Endpoint: "POST /exec/{*}/resize", Need: "create containers/exec", Names: cells(inPath(Exec).touching())},
	{Endpoint: "GET /exec/{*}/json", Need: "create containers/exec", Names: cells(inPath(Exec))},
}

var imageRoutes = []*Route{
	{Endpoint: "GET /images/json", Need: "list images", Names: cells(inFilter("before", Image), inFilter("since", Image)), Reply: ImageList},
	{Endpoint: "GET /images/search", Need: "get images/search"},
	{Endpoint: "GET /images/get", Need: "get images/save", Is: Stream | Sensitive, Names: cells(inQuery("names", Image).main().untaggedMeansAll())},
	{Endpoint: "GET /images/{*}/get", Need: "get images/save", Is: Stream | Sensitive, Names: cells(inPath(Image).untaggedMeansAll())},
	{Endpoint: "GET /images/{*}/history", Need: "get images/history", Names: cells(inPath(Image)), Reply: imageHistory, Env: historyEnv, EnvNeed: "get images/env"},
	{Endpoint: "GET /images/{*}/json", Need: "get images", Names: cells(inPath(Image)), Reply: imageDetail, Env: configEnv, EnvNeed: "get images/env"},
	{Endpoint: "GET /images/{*}/attestations", Need: "get images/attestations", Names: cells(inPath(Image).needing("get images/env"))},
	{Endpoint: "POST /images/load", Need: "create images/load", Is: Upload | Stream},
	{Endpoint: "POST /images/create", When: "fromImage", Need: "create images/pull", Is: Stream, Names: cells(inQuery("fromImage", Image).tagged().as(New).main().untaggedMeansAll())},
	{Endpoint: "POST /images/create", Need: "create images/import", Is: Upload | Stream, Names: cells(newTag)},
	{Endpoint: "POST /images/{*}/push", Need: "create images/push", Is: Stream, Names: cells(inPath(Image).tagged().untaggedMeansAll())},
	{Endpoint: "POST /images/{*}/tag", Need: "create images/tag", Names: cells(inPath(Image).secondary().needing("get images"), newTag)},
	{Endpoint: "POST /commit", Need: "create images/commit", Names: cells(inQuery("container", Container).touching().needing("get containers/export", "get containers/env"), newTag), Body: body[container.Config]()},
	{Endpoint: "POST /images/prune", Need: "deletecollection images"},
	{Endpoint: "DELETE /images/{*}", Need: "delete images", Names: cells(inPath(Image))},
	{Endpoint: "GET /distribution/{*}/json", Need: "get images/distribution", Names: cells(inPath(Image).as(Remote))},

	{Endpoint: "POST /build", Need: "create builds", Is: Upload | Stream, Names: buildCells},
	{Endpoint: "POST /grpc", Need: "create builds", Is: Hijack},
	{Endpoint: "POST /session", Need: "create builds", Is: Hijack},
	{Endpoint: "POST /build/cancel", Need: "delete builds"},
	{Endpoint: "POST /build/prune", Need: "deletecollection builds"},
}

var systemRoutes = []*Route{
	{Endpoint: "GET /_ping", Need: "get"},
	{Endpoint: "HEAD /_ping", Need: "get"},
	{Endpoint: "GET /version", Need: "get"},
	{Endpoint: "GET /info", Need: "get"},
	{Endpoint: "OPTIONS /{*}", Need: "options"},
	{Endpoint: "GET /debug/vars", Need: "get", Is: Sensitive},
	{Endpoint: "GET /debug/pprof/", Need: "get", Is: Sensitive},
	{Endpoint: "GET /debug/pprof/{}", Need: "get", Is: Stream | Sensitive},
	{Endpoint: "GET /events", Need: "watch events", Is: Stream},
	{Endpoint: "GET /system/df", Need: "get system/df", Reply: diskUsage},
	{Endpoint: "POST /auth", Need: "create system/login", Is: Withheld, Body: body[Login]()},
}

var volumeRoutes = []*Route{
	{Endpoint: "GET /volumes", Need: "list volumes", Reply: volumeList},
	{Endpoint: "GET /volumes/{*}", Need: "get volumes", Names: cells(inPath(Volume)), Reply: volumeDetail},
	{Endpoint: "POST /volumes/create", Need: "create volumes", Names: volumeCreateCells, Body: body[volume.CreateOptions](), Reply: volumeDetail},
	{Endpoint: "POST /volumes/prune", Need: "deletecollection volumes"},
	{Endpoint: "PUT /volumes/{*}", Need: "update volumes", Names: cells(inPath(Volume)), Body: body[volume.UpdateOptions]()},
	{Endpoint: "DELETE /volumes/{*}", Need: "delete volumes", Names: cells(inPath(Volume))},
}

var networkRoutes = []*Route{
	{Endpoint: "GET /networks", Need: "list networks", Reply: networkList},
	{Endpoint: "GET /networks/", Need: "list networks", Reply: networkList},
	{Endpoint: "GET /networks/{*}", Need: "get networks", Names: cells(inPath(Network)), Reply: networkDetail},
	{Endpoint: "POST /networks/create", Need: "create networks", Names: networkCreateCells, Body: body[network.CreateRequest]()},
	{Endpoint: "POST /networks/{*}/connect", Need: "update networks/connect", Names: connectCells, Body: body[network.ConnectOptions]()},
	{Endpoint: "POST /networks/{*}/disconnect", Need: "update networks/disconnect", Names: disconnectCells, Body: body[network.DisconnectOptions]()},
	{Endpoint: "POST /networks/prune", Need: "deletecollection networks"},
	{Endpoint: "DELETE /networks/{*}", Need: "delete networks", Names: cells(inPath(Network))},
}

var swarmRoutes = []*Route{
	{Endpoint: "GET /swarm", Need: "get swarm", Is: Sensitive | Withheld},
	{Endpoint: "GET /swarm/unlockkey", Need: "get swarm/unlockkey", Is: Sensitive | Withheld},
	{Endpoint: "POST /swarm/init", Need: "create swarm", Is: Withheld, Body: body[SwarmInit]()},
	{Endpoint: "POST /swarm/update", Need: "update swarm", Is: Withheld, Body: body[SwarmSpec]()},
	{Endpoint: "POST /swarm/join", Need: "update swarm/join", Is: Withheld, Body: body[SwarmJoin]()},
	{Endpoint: "POST /swarm/unlock", Need: "update swarm/unlock", Is: Withheld, Body: body[SwarmUnlock]()},
	{Endpoint: "POST /swarm/leave", Need: "update swarm/leave"},

	{Endpoint: "GET /services", Need: "list services", Env: serviceEnv("[]."), EnvNeed: "get services/env"},
	{Endpoint: "GET /services/{}", Need: "get services", Names: cells(inPath(Service)), Env: serviceEnv(""), EnvNeed: "get services/env"},
	{Endpoint: "GET /services/{}/logs", Need: "get services/logs", Is: Stream | Sensitive, Names: cells(inPath(Service))},
	{Endpoint: "POST /services/create", Need: "create services", Names: serviceCells, Body: body[swarm.ServiceSpec]()},
	// Clients send back the spec that they read, so one that read blanks would erase the environment.
	{Endpoint: "POST /services/{}/update", Need: "update services", Names: append(cells(inPath(Service).touching().needing("get services/env")), serviceCells...), Body: body[swarm.ServiceSpec]()},
	{Endpoint: "DELETE /services/{}", Need: "delete services", Names: cells(inPath(Service))},

	{Endpoint: "GET /tasks", Need: "list tasks", Env: taskEnv("[].Spec."), EnvNeed: "get services/env"},
	{Endpoint: "GET /tasks/{}", Need: "get tasks", Names: cells(inPath(Task)), Env: taskEnv("Spec."), EnvNeed: "get services/env"},
	{Endpoint: "GET /tasks/{}/logs", Need: "get tasks/logs", Is: Stream | Sensitive, Names: cells(inPath(Task))},

	{Endpoint: "GET /nodes", Need: "list nodes"},
	{Endpoint: "GET /nodes/{}", Need: "get nodes", Names: cells(inPath(Node))},
	{Endpoint: "POST /nodes/{}/update", Need: "update nodes", Names: cells(inPath(Node)), Body: body[swarm.NodeSpec]()},
	{Endpoint: "DELETE /nodes/{}", Need: "delete nodes", Names: cells(inPath(Node))},

	{Endpoint: "GET /secrets", Need: "list secrets", Is: Sensitive},
	{Endpoint: "GET /secrets/{}", Need: "get secrets", Is: Sensitive, Names: cells(inPath(Secret))},
	{Endpoint: "POST /secrets/create", Need: "create secrets", Is: Redacted, Body: body[SecretSpec]()},
	{Endpoint: "POST /secrets/{}/update", Need: "update secrets", Is: Redacted, Names: cells(inPath(Secret)), Body: body[SecretSpec]()},
	{Endpoint: "DELETE /secrets/{}", Need: "delete secrets", Names: cells(inPath(Secret))},

	{Endpoint: "GET /configs", Need: "list configs", Is: Sensitive},
	{Endpoint: "GET /configs/{}", Need: "get configs", Is: Sensitive, Names: cells(inPath(Config))},
	{Endpoint: "POST /configs/create", Need: "create configs", Body: body[swarm.ConfigSpec]()},
	{Endpoint: "POST /configs/{}/update", Need: "update configs", Names: cells(inPath(Config)), Body: body[swarm.ConfigSpec]()},
	{Endpoint: "DELETE /configs/{}", Need: "delete configs", Names: cells(inPath(Config))},
}

var pluginRoutes = []*Route{
	{Endpoint: "GET /plugins", Need: "list plugins", Env: pluginEnv("[]."), EnvNeed: "get plugins/env"},
	{Endpoint: "GET /plugins/{*}/json", Need: "get plugins", Names: cells(inPath(Plugin)), Env: pluginEnv(""), EnvNeed: "get plugins/env"},
	{Endpoint: "GET /plugins/privileges", Need: "get plugins/privileges"},
	{Endpoint: "POST /plugins/create", Need: "create plugins", Is: Upload},
	{Endpoint: "POST /plugins/pull", Need: "create plugins/pull", Is: Stream, Body: body[types.PluginPrivileges]()},
	{Endpoint: "POST /plugins/{*}/push", Need: "create plugins/push", Is: Stream, Names: cells(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/upgrade", Need: "update plugins/upgrade", Is: Stream, Names: cells(inPath(Plugin)), Body: body[types.PluginPrivileges]()},
	{Endpoint: "POST /plugins/{*}/enable", Need: "update plugins/enable", Names: cells(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/disable", Need: "update plugins/disable", Names: cells(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/set", Need: "update plugins", Names: cells(inPath(Plugin)), Body: body[[]string]()},
	{Endpoint: "DELETE /plugins/{*}", Need: "delete plugins", Names: cells(inPath(Plugin))},
}

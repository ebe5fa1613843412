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

const (
	attachQuery    = "detachKeys logs stderr stdin stdout stream"
	swarmLogsQuery = "details follow since stderr stdout tail timestamps"
	buildQuery     = `buildargs buildid cachefrom cgroupparent cpuperiod cpuquota cpusetcpus cpusetmems cpushares dockerfile
		extrahosts[] forcerm isolation labels memory memswap networkmode nocache outputs platform pull q remote rm
		securityopt[] session shmsize squash t[] target ulimits version`
)

var containerRoutes = []*Route{
	{Endpoint: "GET /containers/{*}/checkpoints", Right: "list containers/checkpoints", Query: "dir", Fields: touched},
	{
		Endpoint: "POST /containers/{*}/checkpoints", Right: "create containers/checkpoints",
		Fields: touched, Body: body[checkpoint.CreateOptions](),
	},
	{Endpoint: "DELETE /containers/{}/checkpoints/{}", Right: "delete containers/checkpoints", Query: "dir", Fields: touched},

	{
		Endpoint: "GET /containers/json", Right: "list containers",
		Query: "all before filters limit since size", Fields: containerFilters, Reply: containerList,
	},
	{
		Endpoint: "GET /containers/{*}/json", Right: "get containers",
		Query: "size", Fields: watched, Reply: containerDetail, Env: configEnv, EnvRight: "get containers/env",
	},
	{
		Endpoint: "GET /containers/{*}/logs", Right: "get containers/logs", Is: Stream | Sensitive, Endless: follows,
		Query: "details follow format since stderr stdout tail timestamps until", Fields: watched,
	},
	{
		Endpoint: "GET /containers/{*}/stats", Right: "get containers/stats", Is: Stream, Endless: streamsStats,
		Query: "one-shot stream", Fields: watched, Reply: containerStats,
	},
	{
		Endpoint: "GET /containers/{*}/top", When: "ps_args", Right: "get containers/top",
		Query: "ps_args", Fields: fields(inPath(Container).touching().needing("get containers/env")),
	},
	{Endpoint: "GET /containers/{*}/top", Right: "get containers/top", Query: "ps_args", Fields: touched},
	{Endpoint: "GET /containers/{*}/changes", Right: "get containers/changes", Fields: touched},
	{Endpoint: "GET /containers/{*}/export", Right: "get containers/export", Is: Stream | Sensitive, Fields: touched},
	{Endpoint: "HEAD /containers/{*}/archive", Right: "get containers/archive", Is: Sensitive, Query: "path", Fields: touched},
	{Endpoint: "GET /containers/{*}/archive", Right: "get containers/archive", Is: Stream | Sensitive, Query: "path", Fields: touched},
	{
		Endpoint: "PUT /containers/{*}/archive", Right: "update containers/archive", Is: Upload | Unpacks,
		Query: "copyUIDGID noOverwriteDirNonDir path", Fields: touched,
	},
	{Endpoint: "GET /containers/{*}/attach/ws", Right: "create containers/attach", Is: Hijack, Query: attachQuery, Fields: touched},
	{Endpoint: "POST /containers/{*}/attach", Right: "create containers/attach", Is: Hijack, Query: attachQuery, Fields: touched},
	{ // dockgate's own
		Endpoint: "POST /containers/{*}/portforward", Right: "create containers/portforward", Is: Hijack | Repeats,
		Query: "port", Fields: touched,
	},
	{Endpoint: "POST /containers/{*}/resize", Right: "create containers/attach", Query: "h w", Fields: touched},
	{
		Endpoint: "POST /containers/create", Right: "create containers", Is: PullsOnNotFound | ShowsWarnings,
		Query: "name platform", Fields: containerCreateFields, Body: body[ContainerCreate](),
	},
	{Endpoint: "POST /containers/{*}/start", Right: "update containers/start", Query: "checkpoint checkpoint-dir", Fields: touched},
	{Endpoint: "POST /containers/{*}/stop", Right: "update containers/stop", Is: Ends | Waits, Query: "signal t", Fields: watched},
	{
		Endpoint: "POST /containers/{*}/restart", Right: "update containers/restart", Is: Restarts | Waits,
		Query: "signal t", Fields: touched,
	},
	{Endpoint: "POST /containers/{*}/kill", Right: "update containers/kill", Is: Ends, Query: "signal", Fields: touched},
	{Endpoint: "POST /containers/{*}/pause", Right: "update containers/pause", Fields: touched},
	{Endpoint: "POST /containers/{*}/unpause", Right: "update containers/unpause", Fields: touched},
	{
		Endpoint: "POST /containers/{*}/rename", Right: "update containers/rename", Is: Ends,
		Query: "name", Fields: fields(inPath(Container).touching(), inQuery("name", Container).as(New)),
	},
	{
		Endpoint: "POST /containers/{*}/update", Right: "update containers", Is: ShowsWarnings,
		Fields: touched, Body: body[container.UpdateConfig](),
	},
	{Endpoint: "POST /containers/{*}/wait", Right: "get containers/wait", Is: Stream, Query: "condition", Fields: touched},
	{Endpoint: "POST /containers/prune", Right: "deletecollection containers", Query: "filters"},
	{Endpoint: "DELETE /containers/{*}", Right: "delete containers", Is: Ends, Query: "force link v", Fields: watched},

	{Endpoint: "POST /containers/{*}/exec", Right: "create containers/exec", Fields: touched, Body: body[container.ExecOptions]()},
	{
		Endpoint: "POST /exec/{*}/start", Right: "create containers/exec", Is: Hijack,
		Fields: fields(inPath(Exec).touching()), Body: body[container.ExecStartOptions](),
	},
	{Endpoint: "POST /exec/{*}/resize", Right: "create containers/exec", Query: "h w", Fields: fields(inPath(Exec).touching())},
	{Endpoint: "GET /exec/{*}/json", Right: "create containers/exec", Fields: fields(inPath(Exec)), LookupRight: "get containers"},
}

var imageRoutes = []*Route{
	{
		Endpoint: "GET /images/json", Right: "list images",
		Query: "all filter filters identity manifests shared-size", Fields: fields(inFilter("before", Image), inFilter("since", Image)),
		Reply: ImageList,
	},
	{Endpoint: "GET /images/search", Right: "get images/search", Is: Waits, Query: "filters limit term"},
	{
		Endpoint: "GET /images/get", Right: "get images/save", Is: Stream | Sensitive | Fragile,
		Query: "names[] platform[]", Fields: fields(inQuery("names", Image).main().untaggedMeansAll()),
	},
	{
		Endpoint: "GET /images/{*}/get", Right: "get images/save", Is: Stream | Sensitive | Fragile,
		Query: "platform[]", Fields: fields(inPath(Image).untaggedMeansAll()),
	},
	{
		Endpoint: "GET /images/{*}/history", Right: "get images/history",
		Query: "platform", Fields: fields(inPath(Image)), Reply: imageHistory, Env: historyEnv, EnvRight: "get images/env",
	},
	{
		Endpoint: "GET /images/{*}/json", Right: "get images",
		Query: "manifests platform", Fields: fields(inPath(Image)), Reply: imageDetail, Env: configEnv, EnvRight: "get images/env",
	},
	{
		Endpoint: "GET /images/{*}/attestations", Right: "get images/attestations",
		Query: "platform[] statement type[]", Fields: fields(inPath(Image).needing("get images/env")),
	},
	{Endpoint: "POST /images/load", Right: "create images/load", Is: Upload | Stream, Query: "platform[] quiet"},
	{
		Endpoint: "POST /images/create", When: "fromImage", Right: "create images/pull", Is: Stream,
		Query: "fromImage platform tag", Fields: fields(inQuery("fromImage", Image).tagged().as(New).main().untaggedMeansAll()),
	},
	{
		Endpoint: "POST /images/create", Right: "create images/import", Is: Upload | Stream,
		Query: "changes[] fromImage fromSrc message platform repo tag", Fields: fields(newTag),
	},
	{
		Endpoint: "POST /images/{*}/push", Right: "create images/push", Is: Stream | LoginInBody,
		Query: "platform tag", Fields: fields(inPath(Image).tagged().untaggedMeansAll()),
	},
	{
		Endpoint: "POST /images/{*}/tag", Right: "create images/tag",
		Query: "repo tag", Fields: fields(inPath(Image).secondary().needing("get images"), newTag),
	},
	{
		Endpoint: "POST /commit", Right: "create images/commit",
		Query:  "author changes[] comment container pause repo tag",
		Fields: fields(inQuery("container", Container).touching().needing("get containers/export", "get containers/env"), newTag),
		Body:   body[container.Config](),
	},
	{Endpoint: "POST /images/prune", Right: "deletecollection images", Query: "filters"},
	{Endpoint: "DELETE /images/{*}", Right: "delete images", Query: "force noprune platforms[]", Fields: fields(inPath(Image))},
	{
		Endpoint: "GET /distribution/{*}/json", Right: "get images/distribution", Is: Waits, Fields: fields(inPath(Image).as(Remote)),
		AnyManager: always,
	},

	{Endpoint: "POST /build", Right: "create builds", Is: Builds | Upload | Stream, Query: buildQuery, Fields: buildFields},
	{Endpoint: "POST /grpc", Right: "create builds", Is: Builds | Tunnel | Hijack},
	{Endpoint: "POST /session", Right: "create builds", Is: Builds | Hijack},
	{Endpoint: "POST /build/cancel", Right: "delete builds", Query: "id"},
	{
		Endpoint: "POST /build/prune", Right: "deletecollection builds",
		Query: "all filters keep-storage max-used-space min-free-space reserved-space",
	},
}

// Clients call /_ping, /version and /info before any Swarm command, so any manager serves those.
var systemRoutes = []*Route{
	{Endpoint: "GET /_ping", Right: "get", AnyManager: always},
	{Endpoint: "HEAD /_ping", Right: "get", AnyManager: always},
	{Endpoint: "GET /version", Right: "get", AnyManager: always},
	{Endpoint: "GET /info", Right: "get", AnyManager: always},
	{Endpoint: "OPTIONS /{*}", Right: "options"},
	{Endpoint: "GET /debug/vars", Right: "get", Is: Sensitive},
	{Endpoint: "GET /debug/pprof/", Right: "get", Is: Sensitive},
	{Endpoint: "GET /debug/pprof/{}", Right: "get", Is: Stream | Sensitive, Query: "debug gc seconds"},
	{Endpoint: "GET /events", Right: "watch events", Is: Stream, Endless: hasNoUntil, Query: "filters since until"},
	{Endpoint: "GET /sites", Right: "list containers", Query: "domain"}, // dockgate's own
	{Endpoint: "GET /system/df", Right: "get system/df", Query: "type[] verbose", Reply: diskUsage},
	{Endpoint: "POST /auth", Right: "create system/login", Is: Withheld | AnyContentType | Waits, Body: body[Login]()},
}

var volumeRoutes = []*Route{
	{Endpoint: "GET /volumes", Right: "list volumes", Query: "filters", Reply: volumeList},
	{Endpoint: "GET /volumes/{*}", Right: "get volumes", Fields: fields(inPath(Volume)), Reply: volumeDetail},
	{
		Endpoint: "POST /volumes/create", Right: "create volumes",
		Fields: volumeCreateFields, Body: body[volume.CreateOptions](), Reply: volumeDetail,
	},
	{Endpoint: "POST /volumes/prune", Right: "deletecollection volumes", Query: "filters"},
	{
		Endpoint: "PUT /volumes/{*}", Right: "update volumes",
		Query: "version", Fields: fields(inPath(Volume)), Body: body[volume.UpdateOptions](),
	},
	{Endpoint: "DELETE /volumes/{*}", Right: "delete volumes", Query: "force", Fields: fields(inPath(Volume))},
	{Endpoint: "POST /mirror", Right: CreateMirrors, Is: Hijack, Endless: neverEnds}, // dockgate's own
}

var networkRoutes = []*Route{
	{Endpoint: "GET /networks", Right: "list networks", Query: "filters", Reply: networkList, AnyManager: listsSwarmNetworks},
	{Endpoint: "GET /networks/", Right: "list networks", Query: "filters", Reply: networkList, AnyManager: listsSwarmNetworks},
	{
		Endpoint: "GET /networks/{*}", Right: "get networks", Query: "scope verbose", Fields: fields(inPath(Network)), Reply: networkDetail,
		Is: SwarmScope, AnyManager: always,
	},
	{
		Endpoint: "POST /networks/create", Right: "create networks", Fields: networkCreateFields, Body: body[network.CreateRequest](),
		AnyManager: createsSwarmNetwork,
	},
	{
		Endpoint: "POST /networks/{*}/connect", Right: "update networks/connect",
		Fields: connectFields, Body: body[network.ConnectOptions](),
	},
	{
		Endpoint: "POST /networks/{*}/disconnect", Right: "update networks/disconnect",
		Fields: disconnectFields, Body: body[network.DisconnectOptions](),
	},
	{Endpoint: "POST /networks/prune", Right: "deletecollection networks", Query: "filters"},
	{Endpoint: "DELETE /networks/{*}", Right: "delete networks", Fields: fields(inPath(Network)), AnyManager: namesSwarmID},
}

var swarmRoutes = []*Route{
	{Endpoint: "GET /swarm", Right: "get swarm", Is: Sensitive | Withheld, AnyManager: always},
	{Endpoint: "GET /swarm/unlockkey", Right: "get swarm/unlockkey", Is: Sensitive | Withheld, AnyManager: always},
	{Endpoint: "POST /swarm/init", Right: "create swarm", Is: Withheld, Body: body[SwarmInit]()},
	{
		Endpoint: "POST /swarm/update", Right: "update swarm", Is: Withheld,
		Query: "rotateManagerToken rotateManagerUnlockKey rotateWorkerToken version", Body: body[SwarmSpec](),
		AnyManager: always,
	},
	{Endpoint: "POST /swarm/join", Right: "update swarm/join", Is: Withheld, Body: body[SwarmJoin]()},
	{Endpoint: "POST /swarm/unlock", Right: "update swarm/unlock", Is: Withheld, Body: body[SwarmUnlock]()},
	{Endpoint: "POST /swarm/leave", Right: "update swarm/leave", Query: "force"},
}

var swarmObjectRoutes = onAnyManager([]*Route{
	{Endpoint: "GET /services", Right: "list services", Query: "filters status", Env: serviceEnv("[]."), EnvRight: "get services/env"},
	{
		Endpoint: "GET /services/{}", Right: "get services",
		Query: "insertDefaults", Fields: fields(inPath(Service)), Env: serviceEnv(""), EnvRight: "get services/env",
	},
	{
		Endpoint: "GET /services/{}/logs", Right: "get services/logs", Is: Stream | Sensitive, Endless: follows,
		Query: swarmLogsQuery, Fields: fields(inPath(Service)),
	},
	{Endpoint: "POST /services/create", Right: "create services", Is: ShowsWarnings, Fields: serviceFields, Body: body[swarm.ServiceSpec]()},
	// Clients send back the spec that they read, so one that read blanks would erase the environment.
	{
		Endpoint: "POST /services/{}/update", Right: "update services", Is: ShowsWarnings,
		Query:  "registryAuthFrom rollback version",
		Fields: append(fields(inPath(Service).touching().needing("get services/env")), serviceFields...),
		Body:   body[swarm.ServiceSpec](),
	},
	{Endpoint: "DELETE /services/{}", Right: "delete services", Fields: fields(inPath(Service))},

	{Endpoint: "GET /tasks", Right: "list tasks", Query: "filters", Env: taskEnv("[].Spec."), EnvRight: "get services/env"},
	{Endpoint: "GET /tasks/{}", Right: "get tasks", Fields: fields(inPath(Task)), Env: taskEnv("Spec."), EnvRight: "get services/env"},
	{
		Endpoint: "GET /tasks/{}/logs", Right: "get tasks/logs", Is: Stream | Sensitive,
		Endless: follows, Query: swarmLogsQuery, Fields: fields(inPath(Task)),
	},

	{Endpoint: "GET /nodes", Right: "list nodes", Query: "filters"},
	{Endpoint: "GET /nodes/{}", Right: "get nodes", Fields: fields(inPath(Node))},
	{
		Endpoint: "POST /nodes/{}/update", Right: "update nodes",
		Query: "version", Fields: fields(inPath(Node)), Body: body[swarm.NodeSpec](),
	},
	{Endpoint: "DELETE /nodes/{}", Right: "delete nodes", Query: "force", Fields: fields(inPath(Node))},

	{Endpoint: "GET /secrets", Right: "list secrets", Is: Sensitive, Query: "filters"},
	{Endpoint: "GET /secrets/{}", Right: "get secrets", Is: Sensitive, Fields: fields(inPath(Secret))},
	{Endpoint: "POST /secrets/create", Right: "create secrets", Is: Redacted, Body: body[SecretSpec]()},
	{
		Endpoint: "POST /secrets/{}/update", Right: "update secrets", Is: Redacted,
		Query: "version", Fields: fields(inPath(Secret)), Body: body[SecretSpec](),
	},
	{Endpoint: "DELETE /secrets/{}", Right: "delete secrets", Fields: fields(inPath(Secret))},

	{Endpoint: "GET /configs", Right: "list configs", Is: Sensitive, Query: "filters"},
	{Endpoint: "GET /configs/{}", Right: "get configs", Is: Sensitive, Fields: fields(inPath(Config))},
	{Endpoint: "POST /configs/create", Right: "create configs", Body: body[swarm.ConfigSpec]()},
	{
		Endpoint: "POST /configs/{}/update", Right: "update configs",
		Query: "version", Fields: fields(inPath(Config)), Body: body[swarm.ConfigSpec](),
	},
	{Endpoint: "DELETE /configs/{}", Right: "delete configs", Fields: fields(inPath(Config))},
})

var pluginRoutes = []*Route{
	{Endpoint: "GET /plugins", Right: "list plugins", Query: "filters", Env: pluginEnv("[]."), EnvRight: "get plugins/env"},
	{
		Endpoint: "GET /plugins/{*}/json", Right: "get plugins",
		Fields: fields(inPath(Plugin)), Env: pluginEnv(""), EnvRight: "get plugins/env",
	},
	{Endpoint: "GET /plugins/privileges", Right: "get plugins/privileges", Is: Waits, Query: "remote"},
	{Endpoint: "POST /plugins/create", Right: "create plugins", Is: Upload, Query: "name"},
	{Endpoint: "POST /plugins/pull", Right: "create plugins/pull", Is: Stream, Query: "name remote", Body: body[types.PluginPrivileges]()},
	{Endpoint: "POST /plugins/{*}/push", Right: "create plugins/push", Is: Stream, Fields: fields(inPath(Plugin))},
	{
		Endpoint: "POST /plugins/{*}/upgrade", Right: "update plugins/upgrade", Is: Stream,
		Query: "remote", Fields: fields(inPath(Plugin)), Body: body[types.PluginPrivileges](),
	},
	{Endpoint: "POST /plugins/{*}/enable", Right: "update plugins/enable", Query: "timeout", Fields: fields(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/disable", Right: "update plugins/disable", Query: "force", Fields: fields(inPath(Plugin))},
	{Endpoint: "POST /plugins/{*}/set", Right: "update plugins", Fields: fields(inPath(Plugin)), Body: body[[]string]()},
	{Endpoint: "DELETE /plugins/{*}", Right: "delete plugins", Query: "force", Fields: fields(inPath(Plugin))},
}

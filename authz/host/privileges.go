package host

// Privilege is one name of the resource "privileges".
type Privilege struct {
	Name string
	// Root says that whoever holds it can take over the host.
	Root bool
	// AskedBy lists what needs it, in Markdown.
	AskedBy string
}

// For is the need for the privilege, as asked for by flag.
func (p *Privilege) For(flag string) Need {
	return Need{Flag: flag, Resource: "privileges", Name: p.Name}
}

// Privileges lists them all. The reference in docs/security.md is generated from it.
var Privileges []*Privilege

const root, limited = true, false

func define(name string, isRoot bool, askedBy string) *Privilege {
	p := &Privilege{Name: name, Root: isRoot, AskedBy: askedBy}
	Privileges = append(Privileges, p)
	return p
}

// The privileges. Those that other packages ask for are exported.
var (
	Privileged  = define("privileged", root, "`--privileged` on a container or an exec")
	HostNetwork = define("host-network", root, "`--network host` on a container, service or build")
	hostPID     = define("host-pid", root, "`--pid host`; `docker top` with `ps` options that drop or rename the headings, or list other columns than user and group before `pid`")
	hostIPC     = define("host-ipc", limited, "`--ipc host`")
	hostUTS     = define("host-uts", limited, "`--uts host`")
	hostUserns  = define("host-userns", limited, "`--userns host` on a daemon with `userns-remap`")
	HostCgroups = define("host-cgroups", limited, "`--cgroupns host` unless that is the daemon's default, `--cgroup-parent`")
	unconfined  = define("unconfined", root, "a `--security-opt` that confines less than the daemon would; masked or read-only paths that leave out one of Docker's; `--ipc host` under SELinux, as the daemon then drops the label")
	Devices     = define("devices", root, "`--device` and `--device-cgroup-rule`; a CDI device that is no GPU, however it is named. Covers `gpus`")
	gpus        = define("gpus", limited, "`--gpus`, a GPU's CDI name, a service's `--generic-resource`, and [variables that a GPU runtime obeys](#gpus)")
	runtime     = define("runtime", root, "`--runtime` other than the daemon's default, `--annotation`")
	sysctls     = define("sysctls", limited, "a `--sysctl` that reaches beyond the container's own namespaces")
	priority    = define("priority", limited, "a negative `--oom-score-adj`, `--oom-kill-disable`, `--cpu-rt-runtime`, `--cpu-rt-period`, `--ulimit rtprio`, or `nice` above 20")
	logDriver   = define("log-driver", limited, "`--log-driver` other than `json-file`, `local`, `none` and the daemon's default; `--log-opt` beyond rotation, buffering, tags and labels")

	volumeOptions    = define("volume-options", root, "a volume driver other than `local`, cluster volumes, and driver options other than `size`, a plain tmpfs or a plain bind")
	mountPropagation = define("mount-propagation", limited, "`shared` or `rshared` propagation on a bind")
	networkOptions   = define("network-options", limited, "`--subnet` and other address choices; drivers other than `bridge` and `overlay`, and joining such a network; `--ingress`, `--config-only`, `--config-from`; driver options that reach beyond the network, such as `bridge.name`")
	lowPorts         = define("low-ports", limited, "publishing on a host port below 1024")

	localRegistry  = define("local-registry", limited, "a registry at a loopback or link-local address, or under a name that resolves to one")
	RemoteFetch    = define("remote-fetch", limited, "`docker import URL`; in a build, a context or `ADD` at a URL or in git, and a `gha` cache")
	CacheImport    = define("cache-import", limited, "what enters BuildKit's shared cache unchecked: `--cache-from`, which is otherwise ignored with a warning, and an `oci-layout://` context")
	UncheckedBuild = define("unchecked-build", root, "in a build, what the gateway cannot see into: another frontend than Docker's, a source policy, a debug container, a classic build from a URL")

	checkpointDir = define("checkpoint-dir", root, "`--checkpoint-dir`, or a checkpoint name that is a path")
	plugins       = define("plugins", root, "creating, installing, upgrading, setting or enabling an engine plugin; a service that runs one; a secret's `--driver`")
	swarmControl  = define("swarm", root, "`swarm init`, `join`, `update` and `ca`; promoting a node")
	unknownFields = define("unknown-fields", root, "a field of the body that has a value and that dockgate does not know")
)

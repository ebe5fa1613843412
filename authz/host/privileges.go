package host

import "dockgate/authz"

// Privilege is one name of the resource "privileges".
type Privilege struct {
	Name string
	// AskedBy lists what needs it, in Markdown.
	AskedBy string
}

// For is the need for the privilege, as asked for by flag.
func (p *Privilege) For(flag string) Need {
	return Need{Flag: flag, Resource: "privileges", Name: p.Name}
}

// Root reports whether whoever holds the privilege can take over the host; see [authz.Attributes.Root].
func (p *Privilege) Root() bool { return p.For("").question(authz.User{}).Root() }

// Privileges lists them all. The reference in docs/security.md is generated from it.
var Privileges []*Privilege

func define(name, askedBy string) *Privilege {
	p := &Privilege{Name: name, AskedBy: askedBy}
	Privileges = append(Privileges, p)
	return p
}

// The privileges. Those that other packages ask for are exported.
var (
	Privileged  = define("privileged", "`--privileged` on a container or an exec")
	HostNetwork = define("host-network", "`--network host` on a container, service or build")
	hostPID     = define("host-pid", "`--pid host`; `docker top` with `ps` options that drop or rename the headings, or list other columns than user and group before `pid`")
	hostIPC     = define("host-ipc", "`--ipc host`")
	hostUTS     = define("host-uts", "`--uts host`")
	hostUserns  = define("host-userns", "`--userns host` on a daemon with `userns-remap`")
	HostCgroups = define("host-cgroups", "`--cgroupns host` unless that is the daemon's default, `--cgroup-parent`")
	unconfined  = define("unconfined", "a `--security-opt` that confines less than the daemon would; masked or read-only paths that leave out one of Docker's; `--ipc host` under SELinux, as the daemon then drops the label")
	Devices     = define("devices", "`--device` and `--device-cgroup-rule`; a CDI device that is no GPU, however it is named. Covers `gpus`")
	gpus        = define("gpus", "`--gpus`, a GPU's CDI name, a service's `--generic-resource`, and [variables that a GPU runtime obeys](#gpus)")
	runtime     = define("runtime", "`--runtime` other than the daemon's default, `--annotation`")
	sysctls     = define("sysctls", "a `--sysctl` that reaches beyond the container's own namespaces")
	priority    = define("priority", "a negative `--oom-score-adj`, `--oom-kill-disable`, `--cpu-rt-runtime`, `--cpu-rt-period`, `--ulimit rtprio`, or `nice` above 20")
	logDriver   = define("log-driver", "`--log-driver` other than `json-file`, `local`, `none` and the daemon's default; `--log-opt` beyond rotation, buffering, tags and labels")

	volumeOptions    = define("volume-options", "a volume driver other than `local`, cluster volumes, and driver options other than `size`, a plain tmpfs or a plain bind")
	mountPropagation = define("mount-propagation", "`shared` or `rshared` propagation on a bind")
	networkOptions   = define("network-options", "`--subnet` and other address choices; drivers other than `bridge` and `overlay`, and joining such a network; `--ingress`, `--config-only`, `--config-from`; driver options that reach beyond the network, such as `bridge.name`")
	lowPorts         = define("low-ports", "publishing on a host port below 1024")

	localRegistry  = define("local-registry", "a registry at a loopback or link-local address, or under a name that resolves to one")
	RemoteFetch    = define("remote-fetch", "`docker import URL`; in a build, a context or `ADD` at a URL or in git, and a `gha` cache")
	CacheImport    = define("cache-import", "what enters BuildKit's shared cache unchecked: `--cache-from`, which is otherwise ignored with a warning, and an `oci-layout://` context")
	UncheckedBuild = define("unchecked-build", "in a build, what the gateway cannot see into: another frontend than Docker's, a source policy, a debug container, a classic build from a URL")

	checkpointDir = define("checkpoint-dir", "`--checkpoint-dir`, or a checkpoint name that is a path")
	plugins       = define("plugins", "creating, installing, upgrading, setting or enabling an engine plugin; a service that runs one; a secret's `--driver`")
	swarmControl  = define("swarm", "`swarm init`, `join`, `update` and `ca`; promoting a node")
	unknownFields = define("unknown-fields", "a field of the body that has a value and that dockgate does not know")
)

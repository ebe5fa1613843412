package host

import "dockgate/authz"

// Privilege is one name of the resource "privileges".
type Privilege struct {
	Name string
	// AskedBy lists what needs it, in Markdown.
	AskedBy string

	// instead says how most requests can do without it.
	instead string
}

// For is the need for the privilege, as asked for by flag.
func (p *Privilege) For(flag string) Need {
	return Need{Flag: flag, Resource: "privileges", Name: p.Name, instead: p.instead}
}

// Root reports whether whoever holds the privilege can take over the host; see [authz.Attributes.Root].
func (p *Privilege) Root() bool { return p.For("").question(authz.User{}).Root() }

// Privileges lists them all. The reference in docs/reference/security.md is generated from it.
var Privileges []*Privilege

func define(p Privilege) *Privilege {
	Privileges = append(Privileges, &p)
	return &p
}

// The privileges. Those that other packages ask for are exported.
var (
	Privileged  = define(Privilege{Name: "privileged", AskedBy: "`--privileged` on a container or an exec"})
	HostNetwork = define(Privilege{
		Name:    "host-network",
		AskedBy: "`--network host` on a container, service or build",
		instead: "To reach the host, use --add-host host.docker.internal:host-gateway. To be reached, publish a container's " +
			"ports with -p.",
	})
	hostPID = define(Privilege{
		Name: "host-pid",
		AskedBy: "`--pid host`; `docker top` with `ps` options that drop or rename the headings, or list other columns than user" +
			" and group before `pid`",
	})
	hostIPC     = define(Privilege{Name: "host-ipc", AskedBy: "`--ipc host`"})
	hostUTS     = define(Privilege{Name: "host-uts", AskedBy: "`--uts host`"})
	hostUserns  = define(Privilege{Name: "host-userns", AskedBy: "`--userns host` on a daemon with `userns-remap`"})
	HostCgroups = define(Privilege{
		Name:    "host-cgroups",
		AskedBy: "`--cgroupns host` unless that is the daemon's default, `--cgroup-parent`",
	})
	unconfined = define(Privilege{
		Name: "unconfined",
		AskedBy: "a `--security-opt` that confines less than the daemon would; masked or read-only paths that leave out one of " +
			"Docker's; `--ipc host` under SELinux, as the daemon then drops the label",
	})
	Devices = define(Privilege{
		Name:    "devices",
		AskedBy: "`--device` and `--device-cgroup-rule`; a CDI device that is no GPU, however it is named. Covers `gpus`",
	})
	gpus = define(Privilege{
		Name:    "gpus",
		AskedBy: "`--gpus`, a GPU's CDI name, a service's `--generic-resource`, and [variables that a GPU runtime obeys](#gpus)",
	})
	runtime  = define(Privilege{Name: "runtime", AskedBy: "`--runtime` other than the daemon's default, `--annotation`"})
	sysctls  = define(Privilege{Name: "sysctls", AskedBy: "a `--sysctl` that reaches beyond the container's own namespaces"})
	priority = define(Privilege{
		Name: "priority",
		AskedBy: "a negative `--oom-score-adj`, `--oom-kill-disable`, `--cpu-rt-runtime`, `--cpu-rt-period`, `--ulimit rtprio`, " +
			"or `nice` above 20",
	})
	logDriver = define(Privilege{
		Name: "log-driver",
		AskedBy: "`--log-driver` other than `json-file`, `local`, `none` and the daemon's default; `--log-opt` beyond rotation, " +
			"buffering, tags and labels",
	})

	volumeOptions = define(Privilege{
		Name:    "volume-options",
		AskedBy: "a volume driver other than `local`, cluster volumes, and driver options other than `size` or a plain bind",
	})
	mountPropagation = define(Privilege{Name: "mount-propagation", AskedBy: "`shared` or `rshared` propagation on a bind"})
	networkOptions   = define(Privilege{
		Name: "network-options",
		AskedBy: "`--subnet` and other address choices; drivers other than `bridge` and `overlay`, and joining such a network; " +
			"`--ingress`, `--config-only`, `--config-from`; driver options that reach beyond the network, such as " +
			"`bridge.name`",
		instead: "A bridge network with no options needs no grant: the daemon picks its addresses, and containers find each " +
			"other by name.",
	})
	lowPorts = define(Privilege{
		Name:    "low-ports",
		AskedBy: "publishing on a host port below 1024",
		instead: "A host port from 1024 up needs no grant.",
	})

	localRegistry = define(Privilege{
		Name:    "local-registry",
		AskedBy: "a registry at a loopback or link-local address, or under a name that resolves to one",
	})
	RemoteFetch = define(Privilege{
		Name:    "remote-fetch",
		AskedBy: "`docker import URL`; in a build, a context or `ADD` at a URL or in git, and a `gha` cache",
	})
	CacheImport = define(Privilege{
		Name: "cache-import",
		AskedBy: "what enters BuildKit's shared cache unchecked: `--cache-from`, which is otherwise ignored with a warning, and " +
			"an `oci-layout://` context",
	})
	UncheckedBuild = define(Privilege{
		Name: "unchecked-build",
		AskedBy: "in a build, what the gateway cannot see into: another frontend than Docker's, a source policy, a debug " +
			"container, a classic build from a URL",
	})

	shellAndContainers = define(Privilege{
		Name: "shell-and-containers",
		AskedBy: "a local account's containers, builds and invitations, unless the daemon has `userns-remap` or is rootless; there, those of its " +
			"containers with a host path or `--ipc host`. Under `userns-remap`, anyone's `docker cp` of a device node, a setuid file " +
			"or file capabilities into a container with a writable host path",
	})

	checkpointDir = define(Privilege{Name: "checkpoint-dir", AskedBy: "`--checkpoint-dir`, or a checkpoint name that is a path"})
	plugins       = define(Privilege{
		Name: "plugins",
		AskedBy: "creating, installing, upgrading, setting or enabling an engine plugin; a service that runs one; a secret's " +
			"`--driver`",
	})
	swarmControl  = define(Privilege{Name: "swarm", AskedBy: "`swarm init`, `join`, `update` and `ca`; promoting a node"})
	unknownFields = define(Privilege{
		Name:    "unknown-fields",
		AskedBy: "a field of the body that has a value and that dockgate does not know",
		instead: "Leave the field out, or have dockgate upgraded to a version that knows it.",
	})
)

package authz

import (
	"path"
	"slices"
	"strings"
)

// This file says which grants are root: their holder can take over the host, or may be able to.
// Privileges and capabilities are listed by what is not root, so that a new one counts as root.
var (
	limitedPrivileges = []string{
		"host-ipc", "host-uts", "host-cgroups", "gpus", "sysctls", "priority", "log-driver", "mount-propagation",
		"network-options", "low-ports", "local-registry", "remote-fetch", "cache-import",
	}
	limitedCapabilities = []string{
		"AUDIT_READ", "BLOCK_SUSPEND", "IPC_LOCK", "IPC_OWNER", "LEASE", "LINUX_IMMUTABLE", "NET_ADMIN", "NET_BROADCAST",
		"SYS_NICE", "SYS_PACCT", "SYS_PTRACE", "SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "SYSLOG", "WAKE_ALARM",
	}

	// rootToRead holds the host's keys, and its control sockets, which work through a read-only mount.
	rootToRead = []string{
		"/etc/docker", "/etc/shadow", "/etc/ssh", "/proc", "/root", "/run/containerd", "/run/dbus", "/run/docker", "/run/docker.sock",
		"/run/systemd/private", "/var/lib/containerd", "/var/lib/docker", "/var/lib/dockgate",
	}
	// rootToWrite holds what the host runs or obeys.
	rootToWrite = []string{"/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/run/systemd", "/sbin", "/sys", "/usr", "/var/spool"}

	// hostWideRoot holds the rights that lead to root outside a namespace. Most change the images,
	// volumes or containers that a privileged container uses; a Swarm's tokens let a manager join.
	hostWideRoot = []string{
		"create containers", "create containers/attach", "create containers/exec", "update containers/archive", "create volumes",
		"create builds", "create images/commit", "create images/import", "create images/load", "create images/tag",
		"create services", "update services", "get swarm", "get swarm/unlockkey",
	}
)

// Root reports whether a grant of a is root on the host. An empty name stands for every name, and
// the verb and the resource may be a rule's wildcards. It knows the usual layout of a Linux host,
// so a path that it passes can still be root on yours.
func (a Attributes) Root() bool {
	switch {
	case a.Namespace != "" && a.Verb != Use:
		return false
	case a.Covers(Use, "privileges") && !slices.Contains(limitedPrivileges, a.Name),
		a.Covers(Use, "capabilities") && !slices.Contains(limitedCapabilities, a.Name),
		a.Covers(Use, "hostpaths") && isRootPath(a.Name, true),
		a.Covers(Use, "hostpaths/readonly") && isRootPath(a.Name, false),
		a.Covers(Use, "hostvolumes") && a.Name == "", // a privileged container's among them, and the gateway's own
		a.Covers(Use, "sockets") && a.Name == "":     // an administrator's among them
		return true
	}
	return slices.ContainsFunc(hostWideRoot, func(right string) bool {
		verb, resource, _ := strings.Cut(right, " ")
		return a.Covers(verb, resource)
	})
}

// Covers reports whether a rule with the verb and the resource of a, wildcards included, has these.
func (a Attributes) Covers(verb, resource string) bool {
	_, subresource, _ := strings.Cut(resource, "/")
	wild := a.Resource == "*" && (a.Subresource == "" || a.Subresource == subresource)
	return (a.Verb == verb || a.Verb == "*") && (wild || a.FullResource() == resource)
}

// Reaches reports whether a grant of a lets its holder mount the host's path, or a part of it.
func (a Attributes) Reaches(name string) bool {
	mounts := a.Covers(Use, "hostpaths") || a.Covers(Use, "hostpaths/readonly")
	granted := path.Join("/", a.Name)
	return mounts && (within(name, granted) || within(granted, name))
}

func isRootPath(name string, writable bool) bool {
	name = path.Join("/", name)
	if within(name, "/var/run") {
		name = strings.TrimPrefix(name, "/var")
	}
	overlaps := func(known string) bool { return within(name, known) || within(known, name) }
	if name == "/home" || path.Base(name) == "docker.sock" || slices.ContainsFunc(rootToRead, overlaps) {
		return true
	}
	return writable && slices.ContainsFunc(rootToWrite, overlaps)
}

// within reports whether name is folder, or is below it.
func within(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}

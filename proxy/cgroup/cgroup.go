// Package cgroup gives each namespace one cgroup, which holds its containers and build steps, and
// those of its sandboxes. The namespace's quota on memory, CPUs and processes is that cgroup's limits.
//
// The daemon puts a container there by its CgroupParent. It has no call that sets a parent's limits,
// so a helper does that: [Manager] is the gateway's end, and [Job] the helper's.
package cgroup

import (
	"strings"

	"dockgate/authz/policy"
)

// None stands for a limit that is not set.
const None = -1

// Limits are the most that a cgroup may use. Memory is in bytes.
type Limits struct{ Memory, NanoCPUs, Pids int64 }

var noLimits = Limits{None, None, None}

// A resource is a key of spec.quota.
type resource string

const (
	memory resource = "memory"
	cpus   resource = "cpus"
	pids   resource = "pids"
)

var resources = []resource{memory, cpus, pids}

func (l Limits) of(r resource) int64 {
	switch r {
	case memory:
		return l.Memory
	case cpus:
		return l.NanoCPUs
	}
	return l.Pids
}

func limitsOf(quota policy.Quota) Limits {
	orNone := func(limit *int64) int64 {
		if limit == nil {
			return None
		}
		return *limit
	}
	return Limits{Memory: orNone(quota.Memory), NanoCPUs: orNone(quota.NanoCPUs), Pids: orNone(quota.Pids)}
}

// Limited reports whether the quota sets one of a cgroup's limits.
func Limited(quota policy.Quota) bool { return limitsOf(quota) != noLimits }

// A driver is the daemon's way to make cgroups. It decides their names, which containers store, so
// they cannot change. [dockgate/authz/host] knows them too.
type driver string

const (
	cgroupfs driver = "cgroupfs"
	systemd  driver = "systemd"
)

// top is the name of the cgroup that holds those of all namespaces, as the daemon takes it.
func (d driver) top() string {
	if d == systemd {
		return "dockgate.slice"
	}
	return "/dockgate"
}

// folder is the name of the namespace's cgroup within the top one.
func (d driver) folder(namespace string) string {
	if d == systemd { // where a hyphen would make team-a a part of team
		return "dockgate-" + strings.ReplaceAll(namespace, "-", "_") + ".slice"
	}
	return "ns-" + namespace // as a namespace can have the name of a file there, such as "tasks"
}

// namespace undoes [driver.folder], and reports false for any other name.
func (d driver) namespace(folder string) (string, bool) {
	name := strings.TrimPrefix(folder, "ns-")
	if d == systemd {
		name = strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(folder, "dockgate-"), ".slice"), "_", "-")
	}
	return name, d.folder(name) == folder
}

// topPath is where the top cgroup is in a hierarchy.
func (d driver) topPath() string { return "/" + strings.TrimPrefix(d.top(), "/") }

// path is where the namespace's cgroup is in a hierarchy.
func (d driver) path(namespace string) string { return d.topPath() + "/" + d.folder(namespace) }

// parent is the CgroupParent of the namespace's containers.
func (d driver) parent(namespace string) string {
	if d == systemd {
		return d.folder(namespace)
	}
	return d.path(namespace)
}

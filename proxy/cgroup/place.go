package cgroup

import (
	"cmp"
	"net/http"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/versions"

	"dockgate/engine"
)

// Place is where a namespace's containers and build steps go.
type Place struct {
	session   *session
	namespace string
	quota     Limits
}

// Parent is the CgroupParent of a container, and of the classic builder's steps. It is empty on a daemon without cgroups.
func (p Place) Parent() string {
	if !p.session.hasCgroups() {
		return ""
	}
	return p.session.CgroupDriver.parent(p.namespace)
}

// BuildKitParent is the CgroupParent of a BuildKit step. That is a path with either driver, as
// BuildKit makes its cgroups without systemd.
func (p Place) BuildKitParent() (string, error) {
	if p.session.unfit() != nil {
		return "", nil //nolint:nilerr // Without a quota, work goes on outside the cgroup.
	}
	if versions.LessThan(p.session.ServerVersion, "23") {
		return "", p.check(everyFault("BuildKit cannot put a step in a cgroup before Engine 23; build with DOCKER_BUILDKIT=0"))
	}
	return p.session.CgroupDriver.path(p.namespace), nil
}

// Logging is what the daemon gives a container that chooses no log driver and no options. Its Type is empty if that is not known.
func (p Place) Logging() container.LogConfig { return p.session.logging }

// check refuses if one of the quota's limits is not in force, or leaves room for nothing.
func (p Place) check(found faults) error {
	for _, r := range resources {
		switch limit := p.quota.of(r); {
		case limit == 0:
			return engine.Errorf(http.StatusForbidden, "Nothing can run in the namespace %q, as its quota.%s is 0.\n"+
				"An administrator can raise it in the Namespace.", p.namespace, r)
		case limit != None && found[r] != "":
			return engine.Errorf(http.StatusServiceUnavailable, "The namespace %q has a quota.%s that cannot be enforced: %s.\n"+
				"An administrator can put that right, or take %s out of spec.quota.", p.namespace, r, found[r], r)
		}
	}
	return nil
}

// ownLimits are those that a container sets for itself.
func ownLimits(r container.Resources) Limits {
	own := Limits{Memory: r.Memory, NanoCPUs: r.NanoCPUs}
	if r.CPUQuota != 0 {
		own.NanoCPUs = nanoCPUs(r.CPUQuota, cmp.Or(r.CPUPeriod, engine.CPUPeriod))
	}
	if r.PidsLimit != nil {
		own.Pids = *r.PidsLimit
	}
	return own
}

// CheckStart refuses a container that the quota would not hold, or that the kernel would not start.
// No call moves a container that was made outside the cgroup, so its own limits must do.
func (p Place) CheckStart(r container.Resources) error {
	own := ownLimits(r)
	if r.CgroupParent == p.Parent() {
		return p.checkCPUs(own)
	}
	for _, resource := range resources {
		if limit := p.quota.of(resource); limit != None && (own.of(resource) <= 0 || own.of(resource) > limit) {
			return p.outside()
		}
	}
	return nil
}

// CheckUpdate is [Place.CheckStart] for a change to a container's limits.
func (p Place) CheckUpdate(stored, change container.Resources) error {
	if stored.CgroupParent != p.Parent() && p.quota != noLimits {
		return p.outside()
	}
	stored.NanoCPUs = cmp.Or(change.NanoCPUs, stored.NanoCPUs)
	stored.CPUQuota = cmp.Or(change.CPUQuota, stored.CPUQuota)
	stored.CPUPeriod = cmp.Or(change.CPUPeriod, stored.CPUPeriod)
	return p.checkCPUs(ownLimits(stored))
}

// checkCPUs says in plain words what cgroup v1 would refuse as an invalid argument.
func (p Place) checkCPUs(own Limits) error {
	if p.session.CgroupVersion == "2" || p.quota.NanoCPUs == None || own.NanoCPUs <= p.quota.NanoCPUs {
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "The container asks for %g CPUs, and the whole namespace %q has a quota of %g.\n"+
		"Lower --cpus or leave it out.", float64(own.NanoCPUs)/1e9, p.namespace, float64(p.quota.NanoCPUs)/1e9)
}

func (p Place) outside() error {
	return engine.Errorf(http.StatusForbidden, "The container was made outside the cgroup of the namespace %q, so the quota would not hold for it.\n"+
		"Remove it and create it again, such as with: docker compose up --force-recreate", p.namespace)
}

package cgroup

import (
	"context"
	"fmt"
	"time"

	"github.com/docker/docker/api/types/mount"

	"dockgate/proxy/helper"
)

// Job is the work on the daemon's host. Its target is the daemon's driver.
var Job = &helper.Job{Name: "cgroups", Needs: needs, Run: helper.Func(serve), Idle: 10 * time.Second}

// mountPoint is where the helper has the host's cgroups.
const mountPoint = "/cgroup"

func needs(target string) helper.Needs {
	d := driver(target)
	n := helper.Needs{
		// Root owns the files, and needs no capability to write them.
		User:       "0:0",
		HostUsers:  true,
		Unlabelled: true,
		Mounts:     []mount.Mount{{Type: mount.TypeBind, Source: "/sys/fs/cgroup", Target: mountPoint}},
		// So the daemon makes the top cgroup, with every controller. To make it here would take a capability.
		CgroupParent: d.top(),
	}
	if d == systemd {
		n.Mounts = append(n.Mounts, mount.Mount{Type: mount.TypeBind, Source: systemdFolder, Target: systemdFolder, ReadOnly: true})
	}
	return n
}

type operation string

const (
	// opWatch does nothing until its stream ends. So the gateway learns when the helper has gone.
	opWatch operation = "watch"
	// opApply makes a namespace's cgroup and sets its limits. The result is [faults].
	opApply operation = "apply"
	// opRead gives a [Report], on every namespace if the request names none.
	opRead operation = "read"
	// opRemove removes a namespace's cgroup, in which nothing may run.
	opRemove operation = "remove"
)

type request struct {
	Operation operation
	Driver    driver
	Namespace string
	// Quota has None where the default applies.
	Quota Limits
	// Sample is how long a read measures the use of CPUs.
	Sample time.Duration
}

// faults says why a limit is not in force, for each that is not.
type faults map[resource]string

func everyFault(cause string) faults { return faults{memory: cause, cpus: cause, pids: cause} }

func serve(ctx context.Context, r request, _ *helper.Stream) (any, error) {
	t := openTree(mountPoint, r.Driver)
	switch r.Operation {
	case opWatch:
		<-ctx.Done()
		return nil, nil
	case opApply:
		return t.apply(ctx, r.Namespace, r.Quota)
	case opRead:
		return t.report(ctx, r.Namespace, r.Sample)
	case opRemove:
		return nil, t.remove(ctx, r.Namespace)
	}
	return nil, fmt.Errorf("unknown operation %q", r.Operation)
}

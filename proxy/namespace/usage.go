package namespace

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/proxy/cgroup"
	"dockgate/proxy/disk"
	"dockgate/proxy/usage"
)

// Usage reports what one namespace uses, or if only is empty, each that has a file or an object. Disk
// space is measured anew, unless that was done after since.
func (m *Manager) Usage(ctx context.Context, snapshot *policy.Snapshot, only string, since time.Time) ([]*usage.Namespace, error) {
	r := usageReport{Manager: m, snapshot: snapshot, only: only, byName: map[string]*usage.Namespace{}}
	r.of(only)
	for _, defined := range snapshot.Namespaces() {
		r.of(defined.Name)
	}
	var cgroups *cgroup.Report
	var sampling errgroup.Group
	sampling.Go(func() (err error) { // beside the rest, as it mostly waits
		cgroups, err = r.Cgroups().Read(ctx, only, cpuSample)
		return err
	})
	if err := r.countObjects(ctx); err != nil {
		return nil, err
	}
	if err := r.countGPUs(ctx); err != nil {
		return nil, err
	}
	list := []*usage.Namespace{}
	for _, name := range slices.Sorted(maps.Keys(r.byName)) {
		list = append(list, r.byName[name])
	}
	r.measureDisks(ctx, list, since)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	err := sampling.Wait()
	r.addCgroups(cgroups, err)
	return list, nil
}

// usageReport is one call of [Manager.Usage].
type usageReport struct {
	*Manager
	snapshot *policy.Snapshot
	only     string
	byName   map[string]*usage.Namespace
}

// of returns the entry that a namespace or sandbox counts in, or nil if that is no part of the report.
func (r usageReport) of(namespace string) *usage.Namespace {
	name := authz.QuotaOwner(namespace)
	if name == "" || r.only != "" && name != r.only {
		return nil
	}
	if r.byName[name] != nil {
		return r.byName[name]
	}
	n := &usage.Namespace{Name: name, Used: map[usage.Resource]float64{usage.GPUs: 0}, Limits: map[usage.Resource]float64{}}
	quota := r.snapshot.LimitsOf(name).Quota
	limits := map[usage.Resource]*int64{usage.Memory: quota.Memory, usage.Pids: quota.Pids, usage.Disk: quota.Disk, usage.GPUs: quota.GPUs}
	for _, kind := range Kinds {
		n.Used[usage.Resource(kind.Name)] = 0
		limits[usage.Resource(kind.Name)] = kind.Limit(quota)
	}
	for resource, limit := range limits {
		if limit != nil {
			n.Limits[resource] = float64(*limit)
		}
	}
	if quota.NanoCPUs != nil {
		n.Limits[usage.CPUs] = float64(*quota.NanoCPUs) / 1e9
	}
	r.byName[name] = n
	return n
}

func (r usageReport) countObjects(ctx context.Context) error {
	for _, kind := range Kinds {
		items, err := r.counted(ctx, kind.Name, r.only)
		if err != nil {
			return err
		}
		seen := map[[2]string]bool{} // as a namespace and its sandboxes may hold the same image
		for _, item := range items {
			if n := r.of(item.owner); n != nil && !seen[[2]string{n.Name, item.address}] {
				seen[[2]string{n.Name, item.address}] = true
				n.Used[usage.Resource(kind.Name)]++
			}
		}
	}
	return nil
}

func (r usageReport) countGPUs(ctx context.Context) error {
	candidates, err := r.mayHoldGPUs(ctx, r.only)
	if err != nil {
		return err
	}
	byOwner := map[*usage.Namespace][]Item{}
	for _, item := range candidates {
		n := r.of(item.owner)
		if _, limited := n.Limits[usage.GPUs]; limited || item.kept { // a stopped one is worth its look-up only under a quota
			byOwner[n] = append(byOwner[n], item)
		}
	}
	for n, containers := range byOwner {
		devices, _, err := r.heldGPUs(ctx, containers)
		if err != nil {
			return err
		}
		n.Used[usage.GPUs] = float64(len(devices))
		if slices.Contains(devices, host.AllGPUs) {
			delete(n.Used, usage.GPUs)
			n.Problems = append(n.Problems, "a container has all GPUs, and the daemon does not say how many that is")
		}
	}
	return nil
}

// cpuSample is the time over which the use of CPUs is measured.
const cpuSample = 250 * time.Millisecond

// addCgroups gives the limits that the kernel holds, or would hold for a namespace that has run nothing.
func (r usageReport) addCgroups(report *cgroup.Report, err error) {
	for name, n := range r.byName {
		if err != nil {
			n.Problems = append(n.Problems, "memory, CPUs and pids cannot be measured: "+r.meter.Reason(err))
			continue
		}
		use, ran := report.Namespaces[name]
		if !ran {
			use.Limits = report.Default
		}
		for _, amount := range []struct {
			resource          usage.Resource
			used, limit, unit int64
		}{
			{usage.Memory, use.Memory, use.Limits.Memory, 1},
			{usage.CPUs, use.NanoCPUs - use.NanoCPUs%1e7, use.Limits.NanoCPUs, 1e9},
			{usage.Pids, use.Pids, use.Limits.Pids, 1},
		} {
			n.Used[amount.resource] = float64(amount.used) / float64(amount.unit)
			if _, byQuota := n.Limits[amount.resource]; amount.limit != cgroup.None && (ran || !byQuota) {
				n.Limits[amount.resource] = float64(amount.limit) / float64(amount.unit)
			}
		}
	}
}

// diskPatience is how long a report on every namespace waits for disk figures.
const diskPatience = 10 * time.Second

func (r usageReport) measureDisks(ctx context.Context, list []*usage.Namespace, since time.Time) {
	waiting := ctx
	if r.only == "" {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, diskPatience)
		defer cancel()
		ctx = context.WithoutCancel(ctx) // what has begun serves the next report, however long it takes
	}
	var measuring errgroup.Group
	measuring.SetLimit(2) // which leaves the meter room for its own
	for _, n := range list {
		n.Stopped = r.diskHost.recentStop(n.Name)
		measuring.Go(func() error {
			r.measureDisk(ctx, waiting, n, since)
			return nil
		})
	}
	_ = measuring.Wait() // failures are among each one's problems
}

// measureDisk begins nothing, and waits no longer, once waiting has ended.
func (r usageReport) measureDisk(ctx, waiting context.Context, n *usage.Namespace, since time.Time) {
	var standing disk.Standing
	measured := make(chan error, 1)
	if waiting.Err() == nil {
		go func() {
			var err error
			standing, err = r.meter.Measure(ctx, n.Name, r.snapshot.LimitsOf(n.Name).Quota.Disk, since)
			measured <- err
		}()
	}
	select {
	case <-waiting.Done():
		n.Problems = append(n.Problems, "some disk space was not measured in time; --namespace waits for that of one")
	case err := <-measured:
		if err != nil {
			n.Problems = append(n.Problems, "disk space cannot be measured: "+r.meter.Reason(err))
			return
		}
		n.Used[usage.Disk], n.Largest = float64(standing.Used), standing.Largest
		if standing.Limit < math.MaxInt64 {
			n.Limits[usage.Disk] = float64(standing.Limit)
		}
	}
}

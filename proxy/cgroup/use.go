package cgroup

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Report is what the namespaces on a host use.
type Report struct {
	// Default holds the limits that a namespace gets where its quota sets none.
	Default Limits
	// Namespaces has each that has a cgroup. A sandbox's use is part of its parent's.
	Namespaces map[string]Use
}

// Use is what one namespace takes now. What the host does not count is zero.
type Use struct {
	// Memory is in bytes. Like "docker stats", it leaves out the cache that the kernel would drop first.
	Memory int64
	// NanoCPUs is the mean over the sample.
	NanoCPUs int64
	// Pids counts processes and threads.
	Pids int64
	// CPUTime is all that it has had since its cgroup was made.
	CPUTime time.Duration
	// Limits are those that the kernel holds.
	Limits Limits
}

// report reads one namespace, or every one if only is empty.
func (t tree) report(ctx context.Context, only string, sample time.Duration) (*Report, error) {
	host, err := readMachine()
	if err != nil {
		return nil, err
	}
	names, err := t.namespaces(only)
	if err != nil {
		return nil, err
	}
	report := &Report{Default: host.allow(noLimits).Limits, Namespaces: map[string]Use{}}
	read := map[string]time.Time{}
	for _, name := range names {
		use := t.use(name)
		report.Namespaces[name] = use
		if use.Pids > 0 { // the others use no CPU, and are not worth a wait
			read[name] = time.Now()
		}
	}
	if sample <= 0 || len(read) == 0 {
		return report, nil
	}
	select {
	case <-time.After(sample):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for name, at := range read {
		before, use := report.Namespaces[name], t.use(name)
		use.NanoCPUs = int64(max(use.CPUTime-before.CPUTime, 0).Seconds() / time.Since(at).Seconds() * 1e9)
		report.Namespaces[name] = use
	}
	return report, nil
}

// namespaces lists those that have a cgroup, or of them just only.
func (t tree) namespaces(only string) (names []string, err error) {
	if only != "" {
		if exists(filepath.Join(t.hierarchy("pids"), t.path(only))) {
			names = append(names, only)
		}
		return names, nil
	}
	entries, err := os.ReadDir(filepath.Join(t.hierarchy("pids"), t.topPath()))
	for _, entry := range entries {
		if name, ok := t.namespace(entry.Name()); ok {
			names = append(names, name)
		}
	}
	return names, err
}

func (t tree) use(namespace string) Use {
	value := func(controller, suffix string) int64 {
		n, _ := readNumber(t.file(namespace, controller, suffix))
		return n
	}
	stat := func(controller, key string) int64 {
		n, _ := readKey(t.file(namespace, controller, "stat"), key)
		return n
	}
	limit := func(controller, suffix string) int64 {
		n, err := readNumber(t.file(namespace, controller, suffix))
		if err != nil || n > mostMemory { // no limit is "max", or in version 1 a huge number
			return None
		}
		return n
	}
	use := Use{Pids: value("pids", "current"), Limits: Limits{Pids: limit("pids", "max")}}
	if t.unified {
		use.Memory = max(value("memory", "current")-stat("memory", "inactive_file"), 0)
		use.CPUTime = time.Duration(stat("cpu", "usage_usec")) * time.Microsecond
		use.Limits.Memory = limit("memory", "max")
		use.Limits.NanoCPUs = readCPUMax(t.file(namespace, "cpu", "max"))
	} else {
		use.Memory = max(value("memory", "usage_in_bytes")-stat("memory", "total_inactive_file"), 0)
		use.CPUTime = time.Duration(value("cpuacct", "usage"))
		use.Limits.Memory = limit("memory", "limit_in_bytes")
		use.Limits.NanoCPUs = nanoCPUs(value("cpu", "cfs_quota_us"), value("cpu", "cfs_period_us"))
	}
	return use
}

// readCPUMax reads "QUOTA PERIOD". Anything else is no limit.
func readCPUMax(path string) int64 {
	text, _ := readText(path)
	first, second, _ := strings.Cut(text, " ")
	quota, _ := strconv.ParseInt(first, 10, 64)
	period, _ := strconv.ParseInt(second, 10, 64)
	return nanoCPUs(quota, period)
}

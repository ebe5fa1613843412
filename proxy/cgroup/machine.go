package cgroup

import (
	"cmp"
	"os"
	"runtime"

	"dockgate/engine"
)

// machine is the size of the daemon's host.
type machine struct{ memory, swap, pids int64 }

func readMachine() (machine, error) {
	total, err1 := readKey("/proc/meminfo", "MemTotal:")
	swap, err2 := readKey("/proc/meminfo", "SwapTotal:")
	threads, err3 := readNumber("/proc/sys/kernel/threads-max")
	pidMax, err4 := readNumber("/proc/sys/kernel/pid_max")
	// From Linux 6.14 a container has a pid_max of its own. The host's is then taken to be the kernel's default.
	pidMax = min(pidMax, max(32768, 1024*int64(runtime.NumCPU())))
	return machine{memory: total << 10, swap: swap << 10, pids: min(threads, pidMax)}, cmp.Or(err1, err2, err3, err4)
}

// allowance is what one cgroup gets, in amounts that the kernel keeps as they are.
type allowance struct {
	Limits
	// swap comes on top of Memory.
	swap int64
}

// The least that the kernel takes, or that a process can live in, and the most that it takes.
const (
	leastMemory   = 6 << 20
	leastNanoCPUs = 1e7
	mostMemory    = 1 << 60
	mostNanoCPUs  = 1e15
	mostPids      = 1 << 22
)

// allow completes a quota with the defaults, which leave the host and the other namespaces a part of everything.
func (m machine) allow(quota Limits) allowance {
	pages := func(bytes int64) int64 { return bytes - bytes%int64(os.Getpagesize()) }
	a := allowance{Limits: Limits{Memory: pages(m.memory / 4 * 3), NanoCPUs: None, Pids: m.pids / 2}, swap: pages(m.swap / 4 * 3)}
	if quota.Memory != None {
		a.Memory = pages(min(max(quota.Memory, leastMemory), mostMemory))
		a.swap = 0
	}
	if quota.NanoCPUs != None {
		a.NanoCPUs = min(max(quota.NanoCPUs, leastNanoCPUs), mostNanoCPUs)
	}
	if quota.Pids != None {
		a.Pids = min(quota.Pids, mostPids)
	}
	return a
}

// cpuQuota is NanoCPUs in microseconds of each [engine.CPUPeriod].
func (a allowance) cpuQuota() int64 {
	if a.NanoCPUs == None {
		return None
	}
	return a.NanoCPUs / (1e9 / engine.CPUPeriod)
}

// nanoCPUs is a limit of quota microseconds in each period.
func nanoCPUs(quota, period int64) int64 {
	if quota <= 0 || period <= 0 {
		return None
	}
	return int64(min(float64(quota)*1e9/float64(period), mostNanoCPUs))
}

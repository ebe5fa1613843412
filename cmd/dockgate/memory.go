//go:build !windows

package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"time"

	"github.com/docker/go-units"
)

const (
	// ballast spaces out garbage collections, which on the gateway's small heap would take a sixth
	// of its CPU. It is never touched, so it takes no memory, and unlike a higher GOGC it does not
	// multiply the cost of many open streams.
	ballast = 24 << 20
	// The gateway is at rest when it allocates less than restBytes in restPeriod.
	restPeriod = 5 * time.Second
	restBytes  = 1 << 20
)

// leastMemory leaves one user enough for the largest JSON body.
const leastMemory = 256 << 20

// parseMemory reads a size such as 2g, 2Gi or 2GiB. It gives 0 for anything else.
func parseMemory(text string) int64 {
	size, err := units.RAMInBytes(strings.TrimSuffix(text, "i"))
	if err != nil {
		return 0
	}
	return size
}

// tendMemory keeps collections rare while the gateway works, and returns the garbage that this
// leaves to the system once it rests. They come more often as the heap nears three quarters of
// size; the rest is for the program's code, its child processes and the kernel.
func tendMemory(ctx context.Context, size int64) {
	debug.SetMemoryLimit(min(size/4*3, debug.SetMemoryLimit(-1))) // GOMEMLIMIT may be lower
	defer runtime.KeepAlive(make([]byte, ballast))
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var last, freed uint64
	for tick := time.Tick(restPeriod); ; {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-last < restBytes && now-freed > restBytes {
			runtime.GC() // pools give up their buffers only on a second collection
			debug.FreeOSMemory()
			freed = now
		}
		last = now
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

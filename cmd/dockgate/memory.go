package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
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

// tendMemory keeps collections rare while the gateway works, and returns the garbage that this
// leaves to the system once it rests.
func tendMemory(ctx context.Context) {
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

// Package flood thins out records that a client can cause at will, so that they cannot fill a disk.
package flood

import (
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// Gate limits each source by itself, so that one's flood hides nothing of another.
type Gate struct {
	Rate  rate.Limit // records a second
	Burst int

	sources sync.Map
}

type source struct {
	*rate.Limiter
	skipped atomic.Int64
}

// Pass reports whether to write a record, and if so how many were left out since the last.
// A name is remembered for good, so clients must not be able to make one up.
func (g *Gate) Pass(name string) (skipped int64, pass bool) {
	found, known := g.sources.Load(name)
	if !known {
		found, _ = g.sources.LoadOrStore(name, &source{Limiter: rate.NewLimiter(g.Rate, g.Burst)})
	}
	s := found.(*source)
	if !s.Allow() {
		s.skipped.Add(1)
		return 0, false
	}
	return s.skipped.Swap(0), true
}

// Package disk holds each namespace to its share of the daemon's disk. The daemon has no quota of its
// own on most file systems, so a [Meter] measures what a namespace holds, refuses what would add to
// too much, and stops a namespace that goes on writing.
//
// Throughout, a namespace includes its sandboxes.
package disk

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"dockgate/proxy/usage"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
	// leastSlack is how far past its quota a namespace may always go before it is stopped.
	leastSlack = 64 * mebibyte
	// leastGrowth is what a namespace that is far past its limit must add to count as writing.
	leastGrowth = 16 * mebibyte
	// named is how many of the largest items a measurement keeps.
	named = 5
)

// Space describes the file system of the daemon's data, in bytes. The zero value is an unknown one.
type Space struct{ Total, Free int64 }

// keptFree is what a namespace must leave of the room that it has: what it holds, and what is free.
// So one that is alone gets most of the disk, and small ones still work when a large one has had its share.
func keptFree(room int64) int64 { return min(room/5, 20*gibibyte) }

// tight reports whether any namespace could be over its share. Until then, those without a quota are not measured.
func (s Space) tight() bool { return s.Free < keptFree(s.Total) }

// low reports whether unused build cache must go, though no namespace is over its share.
func (s Space) low() bool { return s.Free < keptFree(s.Total)/4 }

// nearlyFull reports whether builds and uploads must end. What they write has no owner until they finish.
func (s Space) nearlyFull() bool { return s.Free < keptFree(s.Total)/10 }

// Measurement is what one namespace held.
type Measurement struct {
	// At is when the measuring began.
	At      time.Time
	Used    int64
	Largest []usage.Item
}

func summarize(at time.Time, items []usage.Item) *Measurement {
	m := &Measurement{At: at}
	for _, item := range items {
		m.Used += item.Bytes
	}
	items = slices.DeleteFunc(items, func(item usage.Item) bool { return item.Bytes <= 0 })
	slices.SortFunc(items, func(a, b usage.Item) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })
	m.Largest = slices.Clone(items[:min(len(items), named)])
	return m
}

// Standing is a measurement with the limits that hold for it now.
type Standing struct {
	Measurement
	// Limit is where additions are refused, and StopAt where writing is stopped.
	Limit, StopAt int64
	// ByQuota says that Limit is quota.disk, and not the share of the host's disk.
	ByQuota bool
	// FarOverQuota says that the namespace would be far over on a disk of any size.
	FarOverQuota bool
	// growth is what it must add, once it is far over, to count as writing. One that is only past its share
	// may be so by others' doing, and is stopped only if it takes much of what is left.
	growth int64
}

func standingOf(m Measurement, quota *int64, space Space) Standing {
	s := Standing{Measurement: m, Limit: math.MaxInt64, StopAt: math.MaxInt64}
	if space.Total > 0 {
		room := m.Used + space.Free
		s.Limit = room - keptFree(room)
		s.StopAt = room - keptFree(room)/2
	}
	s.growth = max(space.Free/4, leastGrowth)
	if quota == nil {
		return s
	}
	if *quota <= s.Limit {
		s.Limit, s.ByQuota = *quota, true
	}
	if slack := max(*quota/4, leastSlack); slack < s.StopAt-*quota {
		s.StopAt = *quota + slack
	}
	if m.Used-*quota > max(*quota/4, leastSlack) {
		s.FarOverQuota, s.growth = true, leastGrowth
	}
	return s
}

// Over reports whether what adds data is refused.
func (s Standing) Over() bool { return s.Used > s.Limit }

// FarOver reports whether the namespace is stopped if it keeps writing.
func (s Standing) FarOver() bool { return s.Used > s.StopAt }

// String gives the use, the limit and the largest items, on one line.
func (s Standing) String() string {
	limit := "its share of the host's disk is"
	if s.ByQuota {
		limit = "quota.disk is"
	}
	text := fmt.Sprintf("it holds %s and %s %s", usage.Bytes(s.Used), limit, usage.Bytes(s.Limit))
	separator := "; the largest items are "
	for _, item := range s.Largest {
		text += fmt.Sprintf("%s%s %q (%s)", separator, item.Kind, item.Name, usage.Bytes(item.Bytes))
		separator = ", "
	}
	return text
}

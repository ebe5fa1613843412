package engine

import (
	"strconv"
	"strings"
)

// PortRange is the host ports of one binding. The daemon publishes on one of them.
type PortRange struct{ First, Last uint16 }

// ParsePortRange reads "PORT" or "FIRST-LAST". Nothing, or zero, gives the zero range, for which the
// daemon chooses any free port.
func ParsePortRange(text string) (ports PortRange, ok bool) {
	if text == "" {
		return ports, true
	}
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	return PortRange{uint16(first), uint16(last)}, firstErr == nil && lastErr == nil && first <= last
}

// IsRandom reports whether the daemon may choose any free port.
func (r PortRange) IsRandom() bool { return r == PortRange{} }

// Covers reports whether every port of other is in r.
func (r PortRange) Covers(other PortRange) bool {
	return r.First <= other.First && other.Last <= r.Last
}

func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return strconv.Itoa(int(r.First)) + "-" + strconv.Itoa(int(r.Last))
}

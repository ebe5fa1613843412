package authz

import "dockgate/engine"

const (
	// HostPorts is the resource whose use lets a namespace publish on the host's own ports. Its
	// names are a port, a range such as "8000-8099", and [RandomPorts].
	HostPorts = "hostports"
	// RandomPorts stands for a port that the daemon chooses.
	RandomPorts = "random"
)

// CoversPorts reports whether a rule's name for [HostPorts] includes all the ports that are asked for.
func CoversPorts(granted, asked string) bool {
	outer, outerValid := engine.ParsePortRange(granted)
	inner, innerValid := engine.ParsePortRange(asked)
	return outerValid && innerValid && !inner.IsRandom() && outer.Covers(inner)
}

// Package usage is the report of what namespaces use, as the gateway sends it and the commands print it.
package usage

import (
	"strconv"
	"time"

	"github.com/docker/go-units"
)

// Path is where the gateway answers with a list of [Namespace]. It takes GET, and the parameter "namespace".
const Path = "/dockgate/usage"

// Resource is one thing that a namespace uses.
type Resource string

// The resources. Memory and Disk are in bytes, and CPUs is how many are busy.
const (
	Containers Resource = "containers"
	Volumes    Resource = "volumes"
	Networks   Resource = "networks"
	Images     Resource = "images"
	Memory     Resource = "memory"
	CPUs       Resource = "cpus"
	Pids       Resource = "pids"
	Disk       Resource = "disk"
	GPUs       Resource = "gpus"
)

// Resources lists them in the order of a table's columns.
var Resources = []Resource{Containers, Volumes, Networks, Images, Memory, CPUs, Pids, Disk, GPUs}

// Namespace is the use of one namespace together with its sandboxes.
type Namespace struct {
	Name string `json:"name"`
	// Used lacks a resource that could not be measured, and Limits one that has none.
	Used   map[Resource]float64 `json:"used"`
	Limits map[Resource]float64 `json:"limits"`
	// Largest is what takes the most disk space, the largest first.
	Largest []Item `json:"largest,omitempty"`
	// Stopped is the latest stop for disk space, if there was one within a week.
	Stopped *Stop `json:"stopped,omitempty"`
	// Problems says why a resource could not be measured.
	Problems []string `json:"problems,omitempty"`
}

// Item is one thing that takes disk space.
type Item struct {
	// Kind is "container", "logs", "volume", "mirror", "image" or "cache mount".
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// Stop is the record of a namespace that kept writing far past its limit.
type Stop struct {
	Time       time.Time `json:"time"`
	Reason     string    `json:"reason"`
	Containers []string  `json:"containers"`
}

// Bytes prints an amount of memory or disk space.
func Bytes(n int64) string { return units.BytesSize(float64(n)) }

// Cell prints the use of a resource, with its limit if it has one.
func (n Namespace) Cell(r Resource) string {
	format := func(amount float64) string {
		if r == Memory || r == Disk {
			return Bytes(int64(amount))
		}
		return strconv.FormatFloat(amount, 'f', -1, 64)
	}
	cell := "?"
	if used, known := n.Used[r]; known {
		cell = format(used)
	}
	if limit, limited := n.Limits[r]; limited {
		cell += "/" + format(limit)
	}
	return cell
}

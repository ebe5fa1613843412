package host

import (
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/container"
)

// quotaOwner finds, in a container's stored name, the namespace whose cgroup it belongs in.
var quotaOwner = regexp.MustCompile(`^/?ns-([-a-z0-9]+)(__|\.)`)

// forgetNamespaceCgroup removes the CgroupParent that the gateway gives a container of that name. It
// needs no grant, not even when a host-wide tool recreates the container with it.
func forgetNamespaceCgroup(name string, h *container.HostConfig) {
	match := quotaOwner.FindStringSubmatch(name)
	if match == nil {
		return
	}
	if h.CgroupParent == "/dockgate/ns-"+match[1] || h.CgroupParent == "dockgate-"+strings.ReplaceAll(match[1], "-", "_")+".slice" {
		h.CgroupParent = ""
	}
}

package testbed

import (
	"os"
	"path/filepath"
)

// Cgroup returns where this machine has one of the engine's cgroups, such as "/dockgate/ns-alice", for a controller.
func (e *Engine) Cgroup(controller, path string) string {
	if CgroupV2() {
		controller = ""
	}
	return filepath.Join("/sys/fs/cgroup", controller, filepath.Base(work), filepath.Base(e.dir), path)
}

// CgroupV2 reports whether this machine, and so every engine, has cgroup v2.
func CgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

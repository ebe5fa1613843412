package host

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine/daemon"
)

// confinement judges the settings that take a security module or a mask away from a container.
func (s *collector) confinement(h *container.HostConfig) {
	for _, option := range h.SecurityOpt {
		s.securityOption(option, h)
	}
	if h.IpcMode.IsHost() && !h.Privileged && !h.PidMode.IsHost() && s.defaults().Has(daemon.SELinux) {
		s.privilege(unconfined, "--ipc host, for which the daemon turns SELinux off,")
	}
	s.systemPaths(h)
}

func (s *collector) securityOption(option string, h *container.HostConfig) {
	key, value := parseSecurityOption(option)
	if !s.loosens(key, value, h) {
		return
	}
	if key == "seccomp" && strings.HasPrefix(value, "{") {
		option = "seccomp=PROFILE" // the CLI sends the file's text
	}
	s.privilege(unconfined, "--security-opt "+show(option))
}

// parseSecurityOption splits an option as the daemon does. A bare key is a switch that is on.
func parseSecurityOption(option string) (key, value string) {
	if option == "disable" {
		return "label", "disable"
	}
	for _, separator := range []string{"=", ":"} {
		if key, value, ok := strings.Cut(option, separator); ok {
			return key, value
		}
	}
	return option, "true"
}

// loosens reports whether a security option may confine the container less than this daemon would
// without it. An option that dockgate does not know may.
func (s *collector) loosens(key, value string, h *container.HostConfig) bool {
	on, err := strconv.ParseBool(value)
	off := err == nil && !on
	switch key {
	case "label":
		offAnyway := h.Privileged || h.PidMode.IsHost()
		if value == "disable" && offAnyway {
			return false
		}
		return !s.defaults().Lacks(daemon.SELinux)
	case "apparmor":
		if value == "" || value == "docker-default" || value == "unconfined" && h.Privileged {
			return false
		}
		return !s.defaults().Lacks(daemon.AppArmor)
	case "seccomp":
		if value == "" || value == "unconfined" && h.Privileged {
			return false
		}
		// Even the built-in profile can be looser than the daemon's own.
		own := s.defaults().SeccompProfile()
		builtin := value == "builtin" && (own == "builtin" || own == "unconfined")
		return !builtin && (value != "unconfined" || own != "unconfined")
	case "no-new-privileges":
		return !on && !s.defaults().AllowsNewPrivileges()
	case "writable-cgroups":
		return !off
	}
	return true
}

// Any list of paths, even an empty one, replaces Docker's own. Every supported engine masks the
// first list; newer ones add the second, and a path for each CPU.
var (
	alwaysMaskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
		"/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/firmware",
	}
	maskedPaths   = slices.Concat(alwaysMaskedPaths, []string{"/proc/interrupts", "/sys/devices/virtual/powercap"})
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

const cpuPathPrefix, cpuPathSuffix = "/sys/devices/system/cpu/cpu", "/thermal_throttle"

// systemPaths accepts the masks of any supported engine, as an updater sends them back. Such a
// list may lack what this engine masks, so it stands as it is only for a holder of "unconfined".
func (s *collector) systemPaths(h *container.HostConfig) {
	need := unconfined.For("--security-opt systempaths=unconfined")
	switch {
	case leavesOut(h.MaskedPaths, alwaysMaskedPaths) || leavesOut(h.ReadonlyPaths, readOnlyPaths):
		s.add(need)
	case h.MaskedPaths != nil && s.holder == "":
		need.orRestoreMasks = true
		s.add(need)
	}
}

func leavesOut(given, required []string) bool {
	return given != nil && slices.ContainsFunc(required, func(path string) bool { return !slices.Contains(given, path) })
}

// restoreMasks returns a list that masks all that the daemon would, and then what the caller added.
// Nil has the daemon fill in its own. The caller's paths go last, as masking /dev first would
// take away the /dev/null with which runc masks files.
func restoreMasks(given []string, cpus int) []string {
	added := slices.DeleteFunc(slices.Clone(given), func(path string) bool {
		return slices.Contains(maskedPaths, path) || strings.HasPrefix(path, cpuPathPrefix) && strings.HasSuffix(path, cpuPathSuffix)
	})
	if len(added) == 0 {
		return nil
	}
	all := slices.Clone(maskedPaths)
	for cpu := range cpus {
		all = append(all, fmt.Sprint(cpuPathPrefix, cpu, cpuPathSuffix))
	}
	return append(all, added...)
}

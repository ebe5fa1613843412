package host

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

func (s *survey) container(body *engine.ContainerCreate) {
	s.hostConfig(&body.HostConfig)
	for _, name := range sortedKeys(body.NetworkingConfig.EndpointsConfig) {
		s.endpoint(body.NetworkingConfig.EndpointsConfig[name])
	}
}

func sortedKeys[K ~string, V any](values map[K]V) []K {
	if len(values) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(values))
}

// hostConfig judges a container: one to be created, a service's, or one that exists.
func (s *survey) hostConfig(h *container.HostConfig) {
	s.when(h.Privileged, Privileged, "--privileged")
	s.when(h.NetworkMode == "host", HostNetwork, "--network host")
	s.when(h.PidMode == "host", hostPID, "--pid host")
	s.when(h.IpcMode == "host", hostIPC, "--ipc host")
	s.when(h.UTSMode == "host", hostUTS, "--uts host")
	s.when(h.UsernsMode == "host", hostUserns, "--userns host")
	s.when(h.CgroupnsMode == "host" && !s.defaults().HostCgroups(), HostCgroups, "--cgroupns host")
	s.when(leavesOut(h.MaskedPaths, maskedPaths) || leavesOut(h.ReadonlyPaths, readOnlyPaths), unconfined, "--security-opt systempaths=unconfined")
	s.when(h.OomScoreAdj < 0, priority, "--oom-score-adj")
	s.when(len(h.Annotations) > 0, runtime, "--annotation")
	if h.Runtime != "" && h.Runtime != s.defaults().DefaultRuntime {
		s.privilege(runtime, "--runtime "+show(h.Runtime))
	}
	for _, name := range sortedKeys(h.Sysctls) {
		s.when(!slices.Contains(safeSysctls, name), sysctls, "--sysctl "+show(name))
	}
	for _, port := range sortedKeys(h.PortBindings) {
		for _, binding := range h.PortBindings[port] {
			if isLowPort(binding.HostPort) {
				s.privilege(lowPorts, "-p "+show(binding.HostPort+":"+strings.TrimSuffix(string(port), "/tcp")))
			}
		}
	}
	s.capabilities(h.CapAdd)
	s.securityOptions(h.SecurityOpt)
	s.logging(h.LogConfig.Type, h.LogConfig.Config)
	s.resources(&h.Resources)
	s.storage(h)
}

func (s *survey) resources(r *container.Resources) {
	s.when(r.CgroupParent != "", HostCgroups, "--cgroup-parent")
	s.when(len(r.DeviceCgroupRules) > 0, Devices, "--device-cgroup-rule")
	for _, device := range r.Devices {
		s.privilege(Devices, "--device "+show(device.PathOnHost))
	}
	for _, request := range r.DeviceRequests {
		if slices.Contains([]string{"", "nvidia", "amd"}, request.Driver) {
			s.privilege(gpus, "--gpus")
		} else { // a CDI device can bring mounts and hooks
			s.privilege(Devices, "--device "+show(strings.Join(request.DeviceIDs, ",")))
		}
	}
	s.when(r.OomKillDisable != nil && *r.OomKillDisable, priority, "--oom-kill-disable")
	s.when(r.CPURealtimeRuntime != 0, priority, "--cpu-rt-runtime")
	s.when(r.CPURealtimePeriod != 0, priority, "--cpu-rt-period")
	for _, limit := range r.Ulimits {
		if limit != nil && (limit.Soft != 0 || limit.Hard != 0) && slices.Contains([]string{"RTPRIO", "NICE"}, strings.ToUpper(limit.Name)) {
			s.privilege(priority, "--ulimit "+limit.Name)
		}
	}
}

// isLowPort reads "PORT" or "FIRST-LAST". Nothing, or zero, lets the daemon choose a high port.
func isLowPort(ports string) bool {
	if strings.Trim(ports, "0") == "" {
		return false
	}
	first, _, _ := strings.Cut(ports, "-")
	port, err := strconv.ParseUint(first, 10, 16)
	return err != nil || port < 1024
}

var defaultCapabilities = []string{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

func (s *survey) capabilities(added []string) {
	for _, typed := range added {
		if name := strings.TrimPrefix(strings.ToUpper(typed), "CAP_"); name != "" && !slices.Contains(defaultCapabilities, name) {
			s.add(Need{Flag: "--cap-add " + show(typed), Resource: "capabilities", Name: show(name)})
		}
	}
}

// Security options are listed by what is safe, as even "seccomp=builtin" and
// "no-new-privileges=false" can undo a stricter default of the daemon.
var safeSecurityOptions = []string{
	"no-new-privileges", "no-new-privileges=true", "no-new-privileges:true",
	"apparmor=docker-default", "apparmor:docker-default", "writable-cgroups=false",
}

func (s *survey) securityOptions(options []string) {
	for _, option := range options {
		if !slices.Contains(safeSecurityOptions, option) {
			if strings.HasPrefix(option, "seccomp={") {
				option = "seccomp=PROFILE" // the CLI sends the file's text
			}
			s.privilege(unconfined, "--security-opt "+show(option))
		}
	}
}

// Any list of paths, even an empty one, replaces Docker's own. Every supported engine masks the
// first list; newer ones add the second.
var (
	alwaysMaskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
		"/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/firmware",
	}
	maskedPaths   = slices.Concat(alwaysMaskedPaths, []string{"/proc/interrupts", "/sys/devices/virtual/powercap"})
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

func leavesOut(given, required []string) bool {
	return given != nil && slices.ContainsFunc(required, func(path string) bool { return !slices.Contains(given, path) })
}

// safeSysctls affect only the container's own namespaces and claim no memory of the host.
var safeSysctls = []string{
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports",
	"net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_syncookies",
}

var (
	safeLogDrivers = []string{"", "json-file", "local", "none"}
	// Options are judged whatever the driver, as the default one may dial out from the host.
	safeLogOptions = []string{
		"max-size", "max-file", "compress", "mode", "max-buffer-size", "tag", "labels", "labels-regex", "env", "env-regex",
		"cache-disabled", "cache-max-size", "cache-max-file", "cache-compress",
	}
)

func (s *survey) logging(driver string, options map[string]string) {
	if !slices.Contains(safeLogDrivers, driver) && driver != s.defaults().LoggingDriver {
		s.privilege(logDriver, "--log-driver "+show(driver))
	}
	for _, key := range sortedKeys(options) {
		s.when(!slices.Contains(safeLogOptions, key), logDriver, "--log-opt "+show(key))
	}
}

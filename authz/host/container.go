package host

import (
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

func (s *collector) container(body *engine.ContainerCreate) {
	config := body.HostConfig
	forgetNamespaceCgroup(s.query("name"), &config)
	s.hostConfig(&config)
	s.newEnvironment(body)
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
func (s *collector) hostConfig(h *container.HostConfig) {
	s.when(h.Privileged, Privileged, "--privileged")
	s.when(h.NetworkMode == "host", HostNetwork, "--network host")
	s.when(h.PidMode == "host", hostPID, "--pid host")
	s.when(h.IpcMode == "host", hostIPC, "--ipc host")
	s.when(h.UTSMode == "host", hostUTS, "--uts host")
	s.when(h.UsernsMode == "host" && !s.defaults().Lacks(daemon.UserNamespaces), hostUserns, "--userns host")
	s.when(h.CgroupnsMode == "host" && !s.defaults().HostCgroups(), HostCgroups, "--cgroupns host")
	s.when(h.OomScoreAdj < 0, priority, "--oom-score-adj")
	s.when(len(h.Annotations) > 0, runtime, "--annotation")
	s.runtime(h.Runtime)
	s.sysctls(h)
	for _, port := range sortedKeys(h.PortBindings) {
		for _, binding := range h.PortBindings[port] {
			if isLowPort(binding.HostPort) && s.usesHostPorts(binding.HostPort) {
				s.privilege(lowPorts, "-p "+show(binding.HostPort+":"+strings.TrimSuffix(string(port), "/tcp")))
			}
		}
	}
	s.capabilities(h.CapAdd)
	s.confinement(h)
	s.logging(h.LogConfig.Type, h.LogConfig.Config)
	s.resources(&h.Resources)
	s.storage(h)
}

func (s *collector) resources(r *container.Resources) {
	s.when(r.CgroupParent != "", HostCgroups, "--cgroup-parent")
	s.devices(r)
	// With cgroup v2 the daemon discards it.
	s.when(r.OomKillDisable != nil && *r.OomKillDisable && s.defaults().CgroupVersion != "2", priority, "--oom-kill-disable")
	s.when(r.CPURealtimeRuntime != 0, priority, "--cpu-rt-runtime")
	s.when(r.CPURealtimePeriod != 0, priority, "--cpu-rt-period")
	for _, limit := range r.Ulimits {
		if limit != nil && raisesPriority(limit) {
			s.privilege(priority, "--ulimit "+limit.Name)
		}
	}
}

// priorityLimits holds the highest value of each ulimit that still allows no more than normal priority.
var priorityLimits = map[string]uint64{"RTPRIO": 0, "NICE": 20}

func raisesPriority(limit *container.Ulimit) bool {
	normal, ok := priorityLimits[strings.ToUpper(limit.Name)]
	return ok && max(uint64(limit.Soft), uint64(limit.Hard)) > normal // the kernel reads -1 as no limit
}

// usesHostPorts is false for a namespace's private port, whose number the host never sees. An
// existing container's bindings are the host's own.
func (s *collector) usesHostPorts(hostPort string) bool {
	ports, _ := engine.ParsePortRange(hostPort)
	return s.holder != "" || s.call.Objects.UsesHostPorts(s.ctx, ports)
}

// isLowPort reads "PORT" or "FIRST-LAST". Nothing, or zero, lets the daemon choose a high port.
func isLowPort(hostPort string) bool {
	ports, ok := engine.ParsePortRange(hostPort)
	return !ok || !ports.IsRandom() && ports.First < 1024
}

var defaultCapabilities = []string{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

func (s *collector) capabilities(added []string) {
	for _, typed := range added {
		if name := strings.TrimPrefix(strings.ToUpper(typed), "CAP_"); name != "" && !slices.Contains(defaultCapabilities, name) {
			s.add(Need{Flag: "--cap-add " + show(typed), Resource: "capabilities", Name: show(name)})
		}
	}
}

var (
	safeLogDrivers = []string{"", "json-file", "local", "none"}
	// Options are judged whatever the driver, as the default one may dial out from the host.
	safeLogOptions = []string{
		"max-size", "max-file", "compress", "mode", "max-buffer-size", "tag", "labels", "labels-regex", "env", "env-regex",
		"cache-disabled", "cache-max-size", "cache-max-file", "cache-compress",
	}
)

func (s *collector) logging(driver string, options map[string]string) {
	if !slices.Contains(safeLogDrivers, driver) && driver != s.defaults().LoggingDriver {
		s.privilege(logDriver, "--log-driver "+show(driver))
	}
	for _, key := range sortedKeys(options) {
		s.when(!slices.Contains(safeLogOptions, key), logDriver, "--log-opt "+show(key))
	}
}

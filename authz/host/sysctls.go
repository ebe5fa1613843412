package host

import (
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/container"
)

var (
	sysctlName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)+$`)
	// ipcSysctl matches the settings that the kernel keeps for each IPC namespace.
	ipcSysctl = regexp.MustCompile(`^(kernel\.(msg(max|mnb|mni)|sem|shm(all|max|mni|_rmid_forced))|fs\.mqueue\.\w+)$`)
	// hostNetSysctl matches the settings below "net" that reach beyond a network namespace. Some
	// kernels share the first ones between namespaces, a congestion control or a logger loads a
	// module, and fragments take memory that no cgroup is charged for.
	hostNetSysctl = regexp.MustCompile(
		`nf_conntrack_(max|buckets|expect_max)|nf_hooks|^net\.core\.[rw]mem_|congestion_control|nf_log|frag6?_\w*(thresh|time)`)
)

// sysctls lets a container set what belongs to its own namespaces.
func (s *collector) sysctls(h *container.HostConfig) {
	// runc cannot tell whether the IPC namespace of another container is the host's. The network
	// of another container is judged with that container.
	ownIPC := !h.IpcMode.IsHost() && !h.IpcMode.IsContainer()
	for _, typed := range sortedKeys(h.Sysctls) {
		name := strings.ReplaceAll(typed, "/", ".")
		own := ownIPC && ipcSysctl.MatchString(name) ||
			!h.NetworkMode.IsHost() && isNetworkSysctl(name) ||
			!h.UTSMode.IsHost() && name == "kernel.domainname"
		s.when(!own, sysctls, "--sysctl "+show(typed))
	}
}

// endpointSysctls judges "NAME=VALUE,...", which the daemon sets on the container's own interface.
func (s *collector) endpointSysctls(settings string) {
	for setting := range strings.SplitSeq(settings, ",") {
		name, _, _ := strings.Cut(setting, "=")
		s.when(!isNetworkSysctl(name), sysctls, "the endpoint's sysctl "+show(name))
	}
}

// isNetworkSysctl reports whether a setting acts only within one network namespace.
func isNetworkSysctl(name string) bool {
	return strings.HasPrefix(name, "net.") && sysctlName.MatchString(name) && !hostNetSysctl.MatchString(name)
}

package daemon

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/system"

	"github.com/docker/docker/api/types/versions"
)

// Defaults are what the daemon gives a container that chooses nothing.
type Defaults struct {
	DefaultRuntime, LoggingDriver string
	CgroupVersion                 string
	SecurityOptions               []string
	Runtimes                      map[string]struct{ Path string }
	ServerVersion                 string
	NCPU                          int
	// HTTPSProxy is how the daemon itself reaches registries.
	HTTPSProxy          string
	RegistryConfig      struct{ Mirrors []string }
	Architecture        string
	DefaultAddressPools []system.NetworkAddressPool
	DriverStatus        [][2]string

	expires time.Time
}

// ContainerdStore reports whether the daemon keeps its images in containerd, and not in the classic store.
func (d Defaults) ContainerdStore() bool {
	return slices.Contains(d.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
}

// Feature is a means of confinement that the daemon lists among its security options.
type Feature string

// The features that make a difference to what a request asks of the host.
const (
	AppArmor       Feature = "name=apparmor"
	SELinux        Feature = "name=selinux"
	UserNamespaces Feature = "name=userns"
	Rootless       Feature = "name=rootless"
)

// Has reports whether the daemon confines its containers with the feature.
func (d Defaults) Has(feature Feature) bool {
	return slices.Contains(d.SecurityOptions, string(feature))
}

// Lacks reports whether the daemon is known not to. One that lists no option at all is not.
func (d Defaults) Lacks(feature Feature) bool { return len(d.SecurityOptions) > 0 && !d.Has(feature) }

// SeparatesUsers reports whether a container's root is known not to be the host's.
func (d Defaults) SeparatesUsers() bool { return d.Has(UserNamespaces) || d.Has(Rootless) }

// SeccompProfile is "builtin", "unconfined" or the path of a file. It is empty if the daemon names none.
func (d Defaults) SeccompProfile() string {
	for _, option := range d.SecurityOptions {
		if profile, ok := strings.CutPrefix(option, "name=seccomp,profile="); ok {
			return profile
		}
	}
	return ""
}

// AllowsNewPrivileges reports whether the daemon is known to run without --no-new-privileges.
// Older engines do not list that flag.
func (d Defaults) AllowsNewPrivileges() bool {
	return versions.GreaterThanOrEqualTo(d.ServerVersion, "26") && d.Lacks("name=no-new-privileges")
}

// HostCgroups reports whether such a container shares the host's cgroup namespace, as is usual on cgroup v1.
func (d Defaults) HostCgroups() bool {
	return d.CgroupVersion != "" && !slices.Contains(d.SecurityOptions, "name=cgroupns")
}

// defaultsLast is how long an answer is reused: /info is slow, and only a reload or restart of
// the daemon changes it.
const defaultsLast = 10 * time.Second

// Defaults asks the daemon for its defaults, or returns its recent answer.
func (c *Client) Defaults(ctx context.Context) (Defaults, error) {
	if known := c.defaults.Load(); known != nil && time.Now().Before(known.expires) {
		return *known, nil
	}
	defaults := Defaults{expires: time.Now().Add(defaultsLast)}
	if err := c.Info(ctx, &defaults); err != nil {
		return Defaults{}, err
	}
	if !forAnyManager(ctx) { // another manager's defaults must not be cached, as they would then judge calls on the primary node
		c.defaults.Store(&defaults)
	}
	return defaults, nil
}

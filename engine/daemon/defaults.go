package daemon

import (
	"context"
	"slices"
	"time"
)

// Defaults are what the daemon gives a container that chooses nothing.
type Defaults struct {
	DefaultRuntime, LoggingDriver string
	CgroupVersion                 string
	SecurityOptions               []string
	// HTTPSProxy is how the daemon itself reaches registries.
	HTTPSProxy string

	expires time.Time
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
	if err := c.Get(ctx, "/info", nil, &defaults); err != nil {
		return Defaults{}, err
	}
	if !forAnyManager(ctx) { // or another manager's answer would judge calls on the home node
		c.defaults.Store(&defaults)
	}
	return defaults, nil
}

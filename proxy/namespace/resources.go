package namespace

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-units"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/api"
)

// A quota on memory or CPUs adds up the limits of the namespace's containers.

// applyDefaults gives a new container the namespace's limits where it sets none, as if the user had typed them.
func (s *Scope) applyDefaults() {
	body, creates := s.Body.(*engine.ContainerCreate)
	defaults := s.limits.Defaults
	if !creates || defaults == (policy.Defaults{}) {
		return
	}
	r := &body.HostConfig.Resources
	r.Memory = cmp.Or(r.Memory, defaults.Memory)
	if r.CPUQuota == 0 && r.CPUPeriod == 0 { // the daemon takes one spelling only
		r.NanoCPUs = cmp.Or(r.NanoCPUs, defaults.NanoCPUs)
	}
	if defaults.Pids != 0 && (r.PidsLimit == nil || *r.PidsLimit == 0) {
		r.PidsLimit = &defaults.Pids
	}
	s.BodyChanged()
}

func (s *Scope) limitsResources() bool {
	return s.limits.Quota.Memory != nil || s.limits.Quota.NanoCPUs != nil
}

func (s *Scope) updateContainer(ctx context.Context) (*api.Plan, error) {
	change := s.Body.(*container.UpdateConfig).Resources
	if !s.limitsResources() || change.Memory|change.NanoCPUs|change.CPUQuota|change.CPUPeriod == 0 {
		return s.forward(ctx)
	}
	target, err := describe[stub](ctx, s, s.Target())
	if err != nil {
		return nil, err
	}
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	plan.Adds = []api.Addition{{Kind: engine.Container, Address: target.ID, Limits: change}}
	return plan, nil
}

// requestedResources is what a new container, or an update of one, asks of the quota.
func (s *Scope) requestedResources(ctx context.Context, containers []Item, add api.Addition) ([]requestedUsage, error) {
	var before container.Resources
	if add.Address != "" {
		var err error
		before, err = s.limitsOf(ctx, add.Address)
		if err != nil {
			return nil, err
		}
	}
	after := container.Resources{
		Memory:    cmp.Or(add.Limits.Memory, before.Memory),
		NanoCPUs:  cmp.Or(add.Limits.NanoCPUs, before.NanoCPUs),
		CPUQuota:  cmp.Or(add.Limits.CPUQuota, before.CPUQuota),
		CPUPeriod: cmp.Or(add.Limits.CPUPeriod, before.CPUPeriod),
	}
	var used Usage
	for _, item := range containers {
		if err := s.addLimits(ctx, &used, item); err != nil {
			return nil, err
		}
	}
	var requested []requestedUsage
	for _, amount := range []struct {
		name                string
		limit               *int64
		before, after, used int64
		format              func(int64) string
	}{
		{"memory", s.limits.Quota.Memory, max(before.Memory, 0), after.Memory, used.Memory, FormatBytes},
		{"cpus", s.limits.Quota.NanoCPUs, nanoCPUs(before), nanoCPUs(after), used.NanoCPUs, FormatCPUs},
	} {
		if amount.limit == nil {
			continue
		}
		if amount.after <= 0 {
			return nil, engine.Errorf(http.StatusForbidden,
				"User %q must give each container a limit with --%s, as the namespace %q has a quota on it.\n"+
					"An administrator can set one for all in spec.defaults of the Namespace.", s.User.Name, amount.name, s.name)
		}
		requested = append(requested, requestedUsage{amount.name, amount.after - amount.before, amount.used, *amount.limit, amount.format})
	}
	return requested, nil
}

// FormatBytes prints an amount of memory.
func FormatBytes(n int64) string { return units.BytesSize(float64(n)) }

// FormatCPUs prints an amount of NanoCPUs.
func FormatCPUs(n int64) string { return strconv.FormatFloat(float64(n)/1e9, 'f', -1, 64) }

// addLimits adds those of an item, if it is a container that still exists.
func (m *Manager) addLimits(ctx context.Context, used *Usage, item Item) error {
	if item.Kind != engine.Container {
		return nil
	}
	limits, err := m.limitsOf(ctx, item.address)
	used.Memory = sum(used.Memory, max(limits.Memory, 0))
	used.NanoCPUs = sum(used.NanoCPUs, nanoCPUs(limits))
	return unlessAbsent(err, "")
}

func (m *Manager) limitsOf(ctx context.Context, id string) (container.Resources, error) {
	var found struct{ HostConfig container.Resources }
	err := m.inspect(ctx, engine.Container, id, &found)
	return found.HostConfig, err
}

// sum adds amounts that are not negative, and cannot overflow.
func sum(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// nanoCPUs is a container's CPU limit in either of its spellings, or 0 if it has none.
func nanoCPUs(r container.Resources) int64 {
	if r.CPUQuota == 0 || r.NanoCPUs < 0 {
		return max(r.NanoCPUs, 0)
	}
	if r.CPUQuota < 0 {
		return 0
	}
	period := cmp.Or(max(r.CPUPeriod, 0), engine.CPUPeriod)
	return max(r.NanoCPUs, int64(min(math.Ceil(float64(r.CPUQuota)/float64(period)*1e9), 1<<62)))
}

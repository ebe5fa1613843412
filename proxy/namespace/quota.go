package namespace

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-units"

	"dockgate/authz/policy"
	"dockgate/engine"
)

// Amount is one thing that a quota can limit.
type Amount struct {
	Name   string
	Of     func(*Usage) *int64
	Limit  func(policy.Quota) *int64
	Format func(int64) string
}

func formatCount(n int64) string { return strconv.FormatInt(n, 10) }

// Amounts lists them all.
var Amounts = []Amount{
	{"containers", func(u *Usage) *int64 { return &u.Containers }, func(q policy.Quota) *int64 { return q.Containers }, formatCount},
	{"memory", func(u *Usage) *int64 { return &u.Memory }, func(q policy.Quota) *int64 { return q.Memory }, func(n int64) string { return units.BytesSize(float64(n)) }},
	{"cpus", func(u *Usage) *int64 { return &u.NanoCPUs }, func(q policy.Quota) *int64 { return q.NanoCPUs }, func(n int64) string { return strconv.FormatFloat(float64(n)/1e9, 'f', -1, 64) }},
	{"volumes", func(u *Usage) *int64 { return &u.Volumes }, func(q policy.Quota) *int64 { return q.Volumes }, formatCount},
	{"networks", func(u *Usage) *int64 { return &u.Networks }, func(q policy.Quota) *int64 { return q.Networks }, formatCount},
}

func (s *Scope) applyDefaults(r *container.Resources) {
	defaults := s.limits.Defaults
	r.Memory = cmp.Or(r.Memory, defaults.Memory)
	if r.CPUQuota == 0 && r.CPUPeriod == 0 { // the daemon takes one spelling only
		r.NanoCPUs = cmp.Or(r.NanoCPUs, defaults.NanoCPUs)
	}
	if defaults.Pids != 0 && (r.PidsLimit == nil || *r.PidsLimit == 0) {
		r.PidsLimit = &defaults.Pids
	}
}

// demand says what a request would add to its namespace, as things stand when it is called.
type demand func(context.Context) (Usage, error)

// withinQuota refuses a request that would add more than is left. The namespace's requests that
// count take turns, from here until the daemon has answered or [Scope.Close] ends the turn early.
func (s *Scope) withinQuota(ctx context.Context, wanted demand) (err error) {
	if s.limits.Quota == (policy.Quota{}) {
		return nil
	}
	s.demand = wanted
	if s.unlock, err = s.lock(ctx, s.name); err != nil {
		return err
	}
	more, err := wanted(ctx)
	if err != nil {
		return err
	}
	for _, amount := range Amounts {
		if amount.Limit(s.limits.Quota) == nil || *amount.Of(&more) < 0 {
			*amount.Of(&more) = 0
		}
	}
	if more == (Usage{}) {
		return nil
	}
	counted, err := s.count(ctx, more)
	if err != nil {
		return err
	}
	used := counted[s.name]
	var exceeded []string
	for _, a := range Amounts {
		if asked, inUse := *a.Of(&more), *a.Of(&used); asked > 0 && sum(inUse, asked) > *a.Limit(s.limits.Quota) {
			exceeded = append(exceeded, fmt.Sprintf("%s: requested %s, used %s, limit %s", a.Name, a.Format(asked), a.Format(inUse), a.Format(*a.Limit(s.limits.Quota))))
		}
	}
	if exceeded == nil {
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "User %q would exceed the quota of the namespace %q: %s\n"+
		"Remove what you no longer need (stopped containers count too), or ask an administrator to raise spec.quota of the Namespace.",
		s.User.Name, s.name, strings.Join(exceeded, "; "))
}

// bounded refuses a container without a limit that the quota adds up.
func (s *Scope) bounded(r container.Resources) error {
	for _, limit := range []struct {
		name   string
		quota  *int64
		amount int64
	}{{"memory", s.limits.Quota.Memory, r.Memory}, {"cpus", s.limits.Quota.NanoCPUs, nanoCPUs(r)}} {
		if limit.quota != nil && limit.amount <= 0 {
			return engine.Errorf(http.StatusForbidden, "User %q must give each container a limit with --%s, as the namespace %q has a quota on it.\n"+
				"An administrator can set one for all in spec.defaults of the Namespace.", s.User.Name, limit.name, s.name)
		}
	}
	return nil
}

func (s *Scope) admitContainer(ctx context.Context) error {
	body := s.Body.(*engine.ContainerCreate)
	limits := body.HostConfig.Resources
	if err := cmp.Or(s.findAnonymous(ctx, body), s.bounded(limits)); err != nil {
		return err
	}
	more := Usage{Containers: 1, Memory: limits.Memory, NanoCPUs: nanoCPUs(limits), Volumes: int64(len(s.anonymous))}
	for _, m := range body.HostConfig.Mounts {
		if isAnonymous(m) {
			more.Volumes++
		}
	}
	return s.withinQuota(ctx, s.withNewVolumes(more))
}

func (s *Scope) admitVolume(ctx context.Context) error {
	var more Usage
	if len(s.Refs) == 0 { // an anonymous one
		more.Volumes = 1
	}
	return s.withinQuota(ctx, s.withNewVolumes(more))
}

// withNewVolumes asks for fixed, and for the volumes that the request names and that do not exist yet.
func (s *Scope) withNewVolumes(fixed Usage) demand {
	return func(ctx context.Context) (Usage, error) {
		more, seen := fixed, map[string]bool{}
		for _, ref := range s.Refs {
			if ref.Kind != engine.Volume || seen[ref.Address] || s.limits.Quota.Volumes == nil {
				continue
			}
			seen[ref.Address] = true
			found, err := s.peek(ctx, ref.Kind, ref.Address)
			if err != nil {
				return more, err
			}
			if found.Name == "" {
				more.Volumes++
			}
		}
		return more, nil
	}
}

func (s *Scope) admitUpdate(ctx context.Context) error {
	change := s.Body.(*container.UpdateConfig).Resources
	if s.limits.Quota.Memory == nil && s.limits.Quota.NanoCPUs == nil || change.Memory|change.NanoCPUs|change.CPUQuota|change.CPUPeriod == 0 {
		return nil
	}
	var target struct{ ID string }
	if err := s.describe(ctx, s.Target(), &target); err != nil {
		return err
	}
	return s.withinQuota(ctx, func(ctx context.Context) (Usage, error) {
		before, err := s.limitsOf(ctx, target.ID) // afresh, now that nothing else can change them
		if err != nil {
			return Usage{}, err
		}
		after := container.Resources{
			Memory: cmp.Or(change.Memory, before.Memory), NanoCPUs: cmp.Or(change.NanoCPUs, before.NanoCPUs),
			CPUQuota: cmp.Or(change.CPUQuota, before.CPUQuota), CPUPeriod: cmp.Or(change.CPUPeriod, before.CPUPeriod),
		}
		return Usage{Memory: after.Memory - max(before.Memory, 0), NanoCPUs: nanoCPUs(after) - nanoCPUs(before)}, s.bounded(after)
	})
}

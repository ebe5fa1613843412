package namespace

import (
	"cmp"
	"context"
	"net/http"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

// This file holds what each request asks of the quota, and how it is taken back.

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
		s.quota.newVolumes = nil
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
				s.quota.newVolumes = append(s.quota.newVolumes, ref.Address)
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
		before, err := s.limitsOf(ctx, target.ID) // afresh, as another update may have come first
		if err != nil {
			return Usage{}, err
		}
		s.quota.before = &before
		after := container.Resources{
			Memory: cmp.Or(change.Memory, before.Memory), NanoCPUs: cmp.Or(change.NanoCPUs, before.NanoCPUs),
			CPUQuota: cmp.Or(change.CPUQuota, before.CPUQuota), CPUPeriod: cmp.Or(change.CPUPeriod, before.CPUPeriod),
		}
		return Usage{Memory: after.Memory - max(before.Memory, 0), NanoCPUs: nanoCPUs(after) - nanoCPUs(before)}, s.bounded(after)
	})
}

// undoCreate removes what the daemon has just made. A create of a volume that was there asks for
// nothing, so it is never taken back.
func (s *Scope) undoCreate(ctx context.Context, made stub) error {
	defer s.removeUnused(ctx, s.quota.newVolumes)
	return s.Remove(ctx, Item{Kind: engine.Kind(s.Route.Resource), address: cmp.Or(made.ID, made.Name)})
}

func (s *Scope) undoUpdate(ctx context.Context, _ stub) error {
	r := s.quota.before
	limits := container.Resources{Memory: r.Memory, MemorySwap: r.MemorySwap, MemoryReservation: r.MemoryReservation, NanoCPUs: r.NanoCPUs, CPUQuota: r.CPUQuota, CPUPeriod: r.CPUPeriod}
	if r.CPUQuota != 0 {
		limits.CPUPeriod = cmp.Or(r.CPUPeriod, engine.CPUPeriod) // as zero would keep the new one
	}
	return s.daemon.Call(ctx, http.MethodPost, "/containers/"+s.Target().Address+"/update", nil, limits, nil)
}

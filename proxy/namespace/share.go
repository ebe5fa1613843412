package namespace

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/cgroup"
	"dockgate/proxy/sent"
)

// This file holds a namespace's containers and build steps to its share of the host.

// Cgroups returns the manager of the namespaces' cgroups.
func (m *Manager) Cgroups() *cgroup.Manager { return m.cgroups }

// keepToShare puts a new container in the namespace's cgroup, and bounds its log. That takes work on
// the host, so the request and the record's members are changed only when the plan runs.
func (s *Scope) keepToShare(plan *api.Plan, record *sent.Record) {
	members := map[string]json.RawMessage{}
	record.HostConfig = members
	plan.Before = append(plan.Before, func(ctx context.Context) error {
		place, err := s.cgroups.Ensure(ctx, s.name)
		if err != nil {
			return err
		}
		config := &plan.Request.Body.(*engine.ContainerCreate).HostConfig
		if config.CgroupParent != "" && config.CgroupParent != place.Parent() {
			plan.Warnings = append(plan.Warnings, "--cgroup-parent has no effect: a namespace's containers all run in its own cgroup.")
		}
		config.CgroupParent = place.Parent()

		merged := withDaemonDefaults(config.LogConfig, place.Logging())
		options, warning := rotation(config.LogConfig, merged)
		if options != nil {
			members["LogConfig"] = encode(merged)
			config.LogConfig.Config = maps.Clone(merged.Config)
			maps.Copy(config.LogConfig.Config, options)
		}
		if warning != "" {
			plan.Warnings = append(plan.Warnings, warning)
		}
		plan.Request.BodyChanged()
		return place.CheckStart(config.Resources)
	})
}

// limited is a container's own limits, with its cgroup.
type limited struct{ HostConfig container.Resources }

// checkShare comes before a start.
func (s *Scope) checkShare(ctx context.Context) error {
	place, err := s.cgroups.Ensure(ctx, s.name)
	if err != nil || !cgroup.Limited(s.limits.Quota) {
		return err
	}
	c, err := describe[limited](ctx, s, s.Target())
	if err != nil {
		return err
	}
	return place.CheckStart(c.HostConfig)
}

func (s *Scope) updateContainer(ctx context.Context) (*api.Plan, error) {
	update := s.Body.(*container.UpdateConfig)
	if err := s.checkRestartPolicy(ctx, update.RestartPolicy); err != nil {
		return nil, err
	}
	change := update.Resources
	changesLimits := change.Memory|change.MemorySwap|change.NanoCPUs|change.CPUQuota|change.CPUPeriod != 0 || change.PidsLimit != nil
	if !changesLimits || !cgroup.Limited(s.limits.Quota) {
		return s.forward(ctx)
	}
	c, err := describe[limited](ctx, s, s.Target())
	if err != nil {
		return nil, err
	}
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	plan.Before = append(plan.Before, func(ctx context.Context) error {
		place, err := s.cgroups.Ensure(ctx, s.name)
		if err != nil {
			return err
		}
		return place.CheckUpdate(c.HostConfig, change)
	})
	return plan, nil
}

// placeClassicSteps puts the classic builder's containers in the namespace's cgroup.
func (s *Scope) placeClassicSteps(plan *api.Plan) {
	plan.Before = append(plan.Before, func(ctx context.Context) error {
		place, err := s.cgroups.Ensure(ctx, s.name)
		if err != nil {
			return err
		}
		plan.Request.SetQuery("cgroupparent", place.Parent())
		return nil
	})
}

// placeBuildKitStep returns the CgroupParent of one RUN. It is asked each time, as a tunnel can stay open for days.
func (s Space) placeBuildKitStep(ctx context.Context) (string, error) {
	place, err := s.cgroups.Ensure(ctx, s.name)
	if err != nil {
		return "", err
	}
	return place.BuildKitParent()
}

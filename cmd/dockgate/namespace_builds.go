//go:build !windows

package main

import (
	"context"
	"errors"
	"fmt"

	"dockgate/engine/daemon"
	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
)

// buildData is what a namespace's builds have left on the daemon, besides its images.
type buildData struct {
	namespace string
	state     *build.State
	upstream  *daemon.Client
	tenants   []build.Tenant
	buildKit  buildkit.Data
	stages    int
}

func (s *settings) findBuildData(ctx context.Context, upstream *daemon.Client, namespace string) (d *buildData, err error) {
	d = &buildData{namespace: namespace, state: build.NewState(s.Dir), upstream: upstream}
	d.tenants, err = d.state.Tenants(namespace)
	if err != nil {
		return nil, err
	}
	for _, tenant := range d.tenants {
		stages, err := d.state.Stages(tenant)
		if err != nil {
			return nil, err
		}
		d.stages += len(stages)
	}
	d.buildKit, err = buildkit.FindData(ctx, upstream, d.tenants)
	return d, err
}

// empty is true for nil, which stands for data that is to stay.
func (d *buildData) empty() bool {
	return d == nil || d.stages+len(d.buildKit.Records)+len(d.buildKit.Builds) == 0
}

func (d *buildData) String() string {
	return fmt.Sprintf("build data: %d cache records, %d builds in the history", d.stages+len(d.buildKit.Records), len(d.buildKit.Builds))
}

// remove first puts the data out of the namespace's reach, as not all of it can be found.
func (d *buildData) remove(ctx context.Context) error {
	if d == nil {
		return nil
	}
	err := d.state.NextTenant(d.namespace)
	if d.empty() {
		return err
	}
	err = errors.Join(err, d.buildKit.Remove(ctx, d.upstream))
	for _, tenant := range d.tenants {
		err = errors.Join(err, classic.RemoveStages(ctx, d.upstream, d.state, tenant))
	}
	if err == nil {
		fmt.Println("removed", d)
	}
	return err
}

package adopt

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/disk"
	"dockgate/proxy/usage"
)

// This file refuses a plan before anything is stopped.

// checkSidecars fails if a container that stays is in the network stack of one that moves, and so would lose it.
func (p *Plan) checkSidecars(host *inventory) error {
	for _, c := range p.containers {
		_, staying := host.users(func(row container.Summary) bool {
			return isCalled(c, container.NetworkMode(row.HostConfig.NetworkMode).ConnectedContainer())
		})
		if len(staying) > 0 {
			return fmt.Errorf("%s uses the network of the container %q: adopt that too, or remove it", staying[0], nameOf(c))
		}
	}
	return nil
}

// checkRoom fails if the copies of the volumes would put the namespace over its limit on disk space.
// The gateway would take them for a namespace that keeps writing, and stop its containers.
func (a *Adopter) checkRoom(ctx context.Context, plan *Plan) error {
	if len(plan.copied) == 0 {
		return nil
	}
	var folders []string
	for _, name := range plan.copied {
		folders = append(folders, disk.VolumeFolder(name))
	}
	sizes, err := (&disk.Files{Lookups: a.daemon, Helpers: a.helpers}).Sizes(ctx, folders)
	if err != nil {
		return err
	}
	var needed int64
	for _, size := range sizes {
		needed += size
	}
	report, err := a.gateway.Usage(ctx, plan.namespace, time.Now())
	if err != nil {
		return err
	}
	limit, limited := report[0].Limits[usage.Disk]
	if left := max(int64(limit-report[0].Used[usage.Disk]), 0); limited && needed > left {
		return fmt.Errorf("the volumes hold %s, and the namespace %q has room for %s: adopt fewer at a time, make room on the host, "+
			"or raise its quota.disk", usage.Bytes(needed), plan.namespace, usage.Bytes(left))
	}
	return nil
}

// checkNamesAreFree keeps a move from overwriting or removing what the namespace has. It covers what
// stays the host's too, as a container would find the namespace's object of that name first.
func (a *Adopter) checkNamesAreFree(ctx context.Context, plan *Plan) error {
	objects := plan.Objects()
	for _, name := range plan.rights.Kept[hostVolumes] {
		objects = append(objects, Object{Kind: engine.Volume, Name: name})
	}
	for _, name := range plan.rights.Kept[hostNetworks] {
		objects = append(objects, Object{Kind: engine.Network, Name: name})
	}
	for _, o := range objects {
		_, err := a.daemon.Inspect(ctx, o.Kind, a.namespaces.Space(plan.namespace).Stored(o.Name))
		if err == nil {
			return fmt.Errorf("the namespace %q has %s already: remove it there first", plan.namespace, o)
		}
		if !engine.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// rehearse judges each network's and container's create before anything is stopped, and notes the grants that it takes.
func (a *Adopter) rehearse(ctx context.Context, plan *Plan) error {
	for _, n := range plan.networks {
		if err := a.rehearseCreate(ctx, plan, "/networks/create", plan.networkLike(n)); err != nil {
			return fmt.Errorf("the network %q: %w", n.Name, err)
		}
	}
	for _, c := range plan.containers {
		if err := a.rehearseCreate(ctx, plan, "/containers/create?name="+url.QueryEscape(nameOf(c)), plan.createLike(c)); err != nil {
			return fmt.Errorf("the container %q: %w", nameOf(c), err)
		}
	}
	return nil
}

func (a *Adopter) rehearseCreate(ctx context.Context, plan *Plan, target string, create any) error {
	body, err := json.Marshal(create)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	answers, err := a.gateway.Rehearse(plan.namespace, plan.rights, r)
	for _, answer := range answers {
		switch {
		case answer.Verb != authz.Use:
		case answer.Allowed():
			plan.addGrant(answer.Attributes)
		case answer.Root():
			return rootError(answer.Attributes)
		}
	}
	return err
}

func rootError(uses authz.Attributes) error {
	return fmt.Errorf("it uses %s %q, which is root on the host, and the namespace's members could take it over.\n"+
		"Remove it, and adopt the rest with its volumes", uses.FullResource(), uses.Name)
}

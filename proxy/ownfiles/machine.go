package ownfiles

import (
	"context"
	"net/http"

	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/connectwire"
)

// machine is the [origin] of a caller who comes through connect. Their files are in its mirror.
type machine struct {
	call     *api.Call
	scope    api.Scope
	mirror   *api.Mirror
	mirrored []string
}

func (m *machine) has(source string) bool {
	return m.call.Connect.Offers[source] != "" && !m.call.Connect.NamesSocket(source)
}

func (m *machine) admit(ctx context.Context, _ []engine.Bind) (err error) {
	m.mirror, err = m.scope.Mirror(ctx)
	if err != nil {
		return err
	}
	return m.call.Require(ctx, engine.CreateMirrors, nil)
}

func (m *machine) mounts(_ *api.Plan, b engine.Bind) []mount.Mount {
	m.mirrored = append(m.mirrored, b.Source)
	return []mount.Mount{subpathMount(m.mirror.Volume, m.call.Connect.Offers[b.Source], b.Target, b.ReadOnly)}
}

func (m *machine) complete(plan *api.Plan) {
	m.mirror.AddTo(plan)
	plan.Show = append(plan.Show, func(_ context.Context, reply *http.Response) error {
		if reply.StatusCode == http.StatusCreated {
			reply.Header.Set(connectwire.MirroredHeader, connectwire.EncodeMirrored(m.mirrored))
		}
		return nil
	})
}

package mediator

import (
	"context"
	"errors"

	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
)

// Forget removes the build data of a sandbox that has ended. Its name is its only tenant, and is never used again.
func (m *Mediator) Forget(ctx context.Context, sandbox string) error {
	tenant := build.Tenant(sandbox)
	data, err := buildkit.FindData(ctx, m.daemon, []build.Tenant{tenant})
	if err == nil {
		err = data.Remove(ctx, m.daemon)
	}
	return errors.Join(err, classic.RemoveStages(ctx, m.daemon, m.state, tenant))
}

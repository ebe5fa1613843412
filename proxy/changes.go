package proxy

import (
	"context"
	"encoding/json"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/build/classic"
)

// checkChanges limits the Dockerfile instructions of a commit or an import. The daemon expands
// variables in them, so a few short lines can grow to gigabytes in its memory.
func checkChanges(ctx context.Context, call *authz.Call) error {
	changes := call.Query["changes"]
	if len(changes) == 0 {
		return nil
	}
	// The variables are the body's if it sets anything, and else the container's. Both are tried.
	var env []string
	if config, ok := call.Body.(*container.Config); ok {
		env = config.Env
	}
	if err := classic.CheckChanges(changes, env); err != nil {
		return err
	}
	for _, ref := range call.Refs {
		if ref.Kind != engine.Container {
			continue
		}
		object, err := call.Objects.Lookup(ctx, ref)
		if err != nil || object == nil {
			return err
		}
		var described struct{ Config struct{ Env []string } }
		if err := json.Unmarshal(object.JSON, &described); err != nil {
			return err
		}
		return classic.CheckChanges(changes, described.Config.Env)
	}
	return nil
}

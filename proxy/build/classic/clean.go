package classic

import (
	"context"
	"net/http"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/build"
)

// RemoveStages deletes the images that are a tenant's cache, but for those that have a name or are in use.
func RemoveStages(ctx context.Context, upstream *daemon.Client, state *build.State, tenant build.Tenant) error {
	stages, err := state.Stages(tenant)
	if err != nil {
		return err
	}
	for _, stage := range stages { // the newest first, so a child goes before its parent
		var image struct{ RepoTags, RepoDigests []string }
		err := upstream.Get(ctx, "/images/"+stage.ID+"/json", nil, &image)
		if err == nil && len(image.RepoTags)+len(image.RepoDigests) == 0 {
			err = upstream.Call(ctx, http.MethodDelete, "/images/"+stage.ID, nil, nil, nil)
		}
		if err != nil && !engine.IsNotFound(err) && engine.AsError(err).Status != http.StatusConflict {
			return err
		}
	}
	return state.ForgetStages(tenant)
}

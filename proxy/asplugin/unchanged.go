package asplugin

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy"
	"dockgate/proxy/hostpath"
)

// keepsGrant refuses a request that is safe only in the form that the gateway would give it.
func keepsGrant(verdict proxy.Verdict) error {
	if verdict.Grant == nil {
		return nil
	}
	if verdict.Grant.PlainFilesOnly() {
		return needsProxy("a plugin cannot see whether an archive holds device nodes or setuid files for a folder of the host")
	}
	create, ok := verdict.Body.(*engine.ContainerCreate)
	if ok && verdict.Grant.Unmasks(create.HostConfig.MaskedPaths) {
		return needsProxy("a plugin cannot complete the MaskedPaths of an older engine. Leave the field out")
	}
	confined, err := verdict.Bind()
	if err != nil {
		return err
	}
	before, err := json.Marshal(confined.Body)
	if err != nil {
		return err
	}
	hostpath.Confine(verdict.Grant, confined)
	after, err := json.Marshal(confined.Body)
	if err != nil {
		return err
	}
	if confined.Version != verdict.Version || !bytes.Equal(before, after) {
		return needsProxy("a plugin cannot keep a bind within its grant. Mount the granted folder itself, a read-only one with " +
			"--mount type=bind,src=FOLDER,dst=TARGET,readonly,bind-recursive=disabled")
	}
	return nil
}

// keepsNames refuses a name that the daemon could come to take for another object. The gateway
// sends the ID of what it judged; here the daemon looks the name up again, and if it has gone by
// then, takes it for the start of an ID.
func keepsNames(ctx context.Context, call *authz.Call) error {
	for _, ref := range call.Refs {
		if !mayBecomeID(ref) {
			continue
		}
		path := "/" + string(ref.Kind)
		query := url.Values{}
		if ref.Kind == engine.Container {
			path += "/json"
			query.Set("all", "1")
		}
		var objects []struct{ ID string }
		if err := call.Daemon.Get(ctx, path, query, &objects); err != nil {
			return err
		}
		for _, object := range objects {
			if object.ID != ref.Address && strings.HasPrefix(object.ID, ref.Typed) {
				return engine.Errorf(http.StatusForbidden,
					"the name %q is also the start of another object's ID; use the full ID %s", ref.Typed, ref.Address)
			}
		}
	}
	return nil
}

// mayBecomeID reports whether ref is a name that the gateway would replace, and that could also start an ID.
func mayBecomeID(ref *engine.Ref) bool {
	if ref.Address == ref.Typed || ref.Kind == engine.Image || ref.Name() != ref.Typed {
		return false
	}
	return ref.Kind != engine.Container || engine.MayBeID(ref.Typed)
}

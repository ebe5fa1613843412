package asplugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy"
)

// keepsBinds refuses a request whose binds are safe only in the form that the gateway would give them.
func keepsBinds(verdict proxy.Verdict) error {
	if verdict.Grant == nil {
		return nil
	}
	if verdict.Grant.Unmasks(verdict.Request) {
		return needsProxy("a plugin cannot complete the MaskedPaths of an older engine. Leave the field out")
	}
	version := verdict.Version
	before, err := json.Marshal(verdict.Body)
	verdict.Grant.ConfineBinds(verdict.Request)
	after, afterErr := json.Marshal(verdict.Body)
	if err = errors.Join(err, afterErr); err == nil && (version != verdict.Version || !bytes.Equal(before, after)) {
		return needsProxy("a plugin cannot keep a bind within its grant. Mount the granted folder itself, a read-only one with " +
			"--mount type=bind,src=FOLDER,dst=TARGET,readonly,bind-recursive=disabled")
	}
	return err
}

// keepsNames refuses a name that the daemon could come to take for another object. The gateway
// sends the ID of what it judged; here the daemon looks the name up again, and if it has gone by
// then, takes it for the start of an ID.
func keepsNames(ctx context.Context, call *authz.Call) error {
	for _, ref := range call.Refs {
		if ref.Address == ref.Typed || ref.Kind == engine.Image || ref.Name() != ref.Typed || ref.Kind == engine.Container && !engine.MayBeID(ref.Typed) {
			continue
		}
		path, query := "/"+string(ref.Kind), url.Values{}
		if ref.Kind == engine.Container {
			path, query = path+"/json", url.Values{"all": {"1"}}
		}
		var objects []struct{ ID string }
		if err := call.Daemon.Get(ctx, path, query, &objects); err != nil {
			return err
		}
		if slices.ContainsFunc(objects, func(o struct{ ID string }) bool { return o.ID != ref.Address && strings.HasPrefix(o.ID, ref.Typed) }) {
			return engine.Errorf(http.StatusForbidden, "the name %q is also the start of another object's ID; use the full ID %s", ref.Typed, ref.Address)
		}
	}
	return nil
}

package namespace

import (
	"bytes"
	"cmp"
	"context"
	"net/http"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// describe decodes the daemon's description of ref. It fails if there is no such object.
func describe[T any](ctx context.Context, s *Scope, ref *engine.Ref) (*T, error) {
	description, err := api.Decode[T](ctx, s.Call, ref)
	if description == nil && err == nil {
		return nil, cmp.Or(s.Missing(), missing(ref.Kind, ref.Name()))
	}
	return description, err
}

// inspectContainer sends a full ID on without a look-up, and tries it as a name only if that was
// not the namespace's container. The mapper's check of the owner is the one that counts.
func (s *Scope) inspectContainer(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil || s.unverified == nil {
		return plan, err
	}
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		reply, err := send(ctx)
		if err != nil {
			return nil, err
		}
		description, err := engine.Hold(reply)
		if err != nil {
			return nil, err
		}
		anothers := reply.StatusCode == http.StatusOK && !bytes.Contains(description, []byte(`"Name":"/`+s.prefix))
		if reply.StatusCode != http.StatusNotFound && !anothers {
			return reply, nil
		}
		_ = reply.Body.Close() // it was read whole
		byName := engine.Versioned(s.Version, "/containers/"+s.prefix+s.Target().Typed+"/json")
		return s.writer.Do(ctx, http.MethodGet, byName, s.Query, nil)
	}
	return plan, nil
}

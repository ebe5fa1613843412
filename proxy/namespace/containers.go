package namespace

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"strings"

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

// verify finds the container that the unverified text stands for.
func (s *Scope) verify(ctx context.Context) error {
	ref := s.unverified
	s.unverified = nil
	return s.findByID(ctx, ref, strings.TrimPrefix(ref.Typed, "/"))
}

// inspectContainer sends the likelier reading of unverified text without a look-up, and resolves it
// only if that was not the namespace's container. The authorizers have not asked for the name, so
// they allow any. The mapper's check of the owner is the one that counts.
func (s *Scope) inspectContainer(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil || s.unverified == nil {
		return plan, err
	}
	target, send := s.unverified, plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		reply, err := send(ctx)
		if err != nil {
			return nil, err
		}
		description, err := engine.Hold(reply)
		if err != nil {
			return nil, err
		}
		// The search starts at a rare letter, as it is several times slower from a quote.
		anothers := reply.StatusCode == http.StatusOK && !bytes.Contains(description, []byte(`Name":"/`+s.prefix))
		if reply.StatusCode != http.StatusNotFound && !anothers {
			return reply, nil
		}
		_ = reply.Body.Close()   // it was read whole
		if s.unverified != nil { // the audit log may have looked it up since
			err = s.verify(ctx)
		}
		if err := cmp.Or(err, s.invalid); err != nil {
			return nil, err
		}
		return s.writer.Do(ctx, http.MethodGet, engine.Versioned(s.Version, "/containers/"+target.Address+"/json"), s.Query, nil)
	}
	return plan, nil
}

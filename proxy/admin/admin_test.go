package admin

import (
	"context"
	"net/http"
	"testing"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/admin/wire"
	"dockgate/tls"
)

func TestAPreviewCountsAsAChange(t *testing.T) {
	allow := authz.Func(func(context.Context, authz.Attributes) (authz.Decision, string, error) { return authz.Allow, "", nil })
	for path, limited := range map[string]bool{wire.RemovalPath: true, wire.MembersPath: false} {
		table := NewTable(new(Members).Endpoints()...)
		row, err := table.Find(http.MethodGet, path)
		for i := 0; err == nil && i < 10*changeBurst; i++ {
			checker := &authz.Checker{User: authz.User{Name: "lead"}, Authorizer: allow}
			err = table.Admit(t.Context(), row, &Call{Checker: checker, Identity: &tls.Identity{}, Local: true})
		}
		if (err != nil) != limited || limited && engine.AsError(err).Status != http.StatusTooManyRequests {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

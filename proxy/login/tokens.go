package login

import (
	"context"
	"net/http"
	"time"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/login/wire"
)

// person is whom a provider vouches for.
type person struct {
	user   string
	groups []string
	// notAfter is the latest end of a certificate, and authenticated when the person signed in.
	notAfter, authenticated time.Time
}

func providers(*policy.Snapshot) []wire.Provider { return nil }

func verifyToken(context.Context, *policy.Snapshot, string) (person, error) {
	return person{}, engine.Errorf(http.StatusUnauthorized, "this gateway has no OIDC provider: ask for an invitation")
}

// fromProvider reports whether a user's or group's name has a provider's prefix.
func fromProvider(*policy.Snapshot, string) bool { return false }

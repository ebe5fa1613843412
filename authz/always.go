package authz

import "context"

// Always gives one decision to every question: the AlwaysAllow and AlwaysDeny authorizers.
type Always Decision

// Authorize implements [Authorizer].
func (d Always) Authorize(context.Context, Attributes) (Decision, string, error) {
	if Decision(d) == Allow {
		return Allow, "allowed by AlwaysAllow", nil
	}
	return Deny, "denied by AlwaysDeny", nil
}

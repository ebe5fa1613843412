package authz

import (
	"net/http"

	"dockgate/engine"
)

// Answer is a question and what the chain made of it.
type Answer struct {
	Attributes
	Decision Decision
	Reason   string
	Err      error
	// Unbound is set for a refusal of a user whom the policy does not know; see [Unbound].
	Unbound bool
}

// Allowed reports whether the answer is yes.
func (a Answer) Allowed() bool { return a.Decision == Allow }

// Refusal is nil for an answer that allows. Otherwise it is the error for the client: 403 with
// the way to get the right, or 500 if the check failed.
func (a Answer) Refusal() error {
	switch {
	case a.Allowed():
		return nil
	case a.Err != nil:
		message := a.Forbidden(a.Reason) + "\nAn authorizer failed; the gateway's log has the cause."
		return &engine.Error{Status: http.StatusInternalServerError, Message: message, Cause: a.Err}
	case a.Decision == Deny || a.BeyondBounds(): // no grant overrides it
		return engine.Errorf(http.StatusForbidden, "%s", a.Forbidden(a.Reason))
	}
	return engine.Errorf(http.StatusForbidden, "%s\n%s", a.Forbidden(a.Reason), a.Advice())
}

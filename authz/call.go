package authz

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Call is one Docker request under judgement. It is not safe for concurrent use.
type Call struct {
	*engine.Request
	User       User
	Namespace  string // empty for a host-wide request
	Prefix     string // of the names under which the daemon stores the namespace's objects
	Authorizer Authorizer
	// Daemon looks objects up.
	Daemon *daemon.Client
	// AsInspected, in a namespace, gives the daemon's description of an object the caller's names.
	AsInspected func(ctx context.Context, ref *engine.Ref, description []byte) ([]byte, error)
	// Recreates says that the call is a step in replacing a container by its like: the one that ends
	// it, or the trial create of its successor.
	Recreates bool
	// Answers holds what the request was allowed and refused, in order.
	Answers []Answer
	// Warnings are for the client, if the reply has a place for them.
	Warnings []string
	// Annotations are for the audit event.
	Annotations map[string]string
}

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
		return &engine.Error{Status: http.StatusInternalServerError, Message: a.Forbidden(a.Reason) + "\nAn authorizer failed; the gateway's log has the cause.", Cause: a.Err}
	case a.Decision == Deny: // no grant overrides it
		return engine.Errorf(http.StatusForbidden, "%s", a.Forbidden(a.Reason))
	}
	return engine.Errorf(http.StatusForbidden, "%s\n%s", a.Forbidden(a.Reason), a.Advice())
}

// Ask puts one question to the chain on behalf of the caller. The answer is not recorded.
func (c *Call) Ask(ctx context.Context, a Attributes) Answer {
	a.User = c.User
	if a.Namespaced() {
		a.Namespace = c.Namespace
	}
	decision, reason, err := c.Authorizer.Authorize(ctx, a)
	return Answer{Attributes: a, Decision: decision, Reason: reason, Err: err}
}

// Holds asks whether the caller has a right on the object ref, or on all objects if ref is nil.
// It looks the object up only if an authorizer needs its name. The answer is not recorded.
func (c *Call) Holds(ctx context.Context, need engine.Right, ref *engine.Ref) (Answer, error) {
	var a Attributes
	if a.Verb, a.Resource, a.Subresource = need.Split(); a.Resource == "" {
		a.Path = c.Path
	}
	if ref == nil || a.Resource == "" {
		return c.Ask(ctx, a), nil
	}
	if ref.Names == nil {
		a.Name, a.Unresolved = ref.Typed, true
		if answer := c.Ask(ctx, a); !errors.Is(answer.Err, ErrUnresolved) {
			return answer, nil
		}
		if _, err := c.Daemon.Resolve(ctx, ref); err != nil {
			return Answer{}, err
		}
		a.Unresolved = false
	}
	var answer Answer
	for _, a.Name = range ref.Names {
		if answer = c.Ask(ctx, a); !answer.Allowed() {
			break
		}
	}
	return answer, nil
}

// Require is [Call.Holds] for a right that the request cannot do without.
func (c *Call) Require(ctx context.Context, need engine.Right, ref *engine.Ref) error {
	answer, err := c.Holds(ctx, need, ref)
	if err != nil {
		return err
	}
	answer.Unbound = answer.Decision == NoOpinion && Unbound(c.Authorizer, answer.Attributes)
	c.Answers = append(c.Answers, answer)
	return answer.Refusal()
}

// Authorize requires the route's own right, and then the rights on each other object that the
// request names.
func (c *Call) Authorize(ctx context.Context) error {
	targets := slices.DeleteFunc(slices.Clone(c.Refs), func(ref *engine.Ref) bool { return !ref.Main })
	if len(targets) == 0 {
		targets = []*engine.Ref{nil}
	}
	for _, ref := range targets {
		if err := c.Require(ctx, c.Route.Right, ref); err != nil {
			return err
		}
	}
	for _, ref := range c.Refs {
		for _, need := range ref.Rights {
			if err := c.Require(ctx, need, ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// Missing is the error for the first object that a look-up did not find, or nil.
func (c *Call) Missing() error {
	for _, ref := range c.Refs {
		if engine.IsNotFound(ref.Missing) && c.Route.Right == "create containers" && ref.Kind != engine.Image {
			// Clients take a 404 here for a missing image, and pull it.
			return engine.Errorf(http.StatusBadRequest, "%s", engine.AsError(ref.Missing).Message)
		}
		if ref.Missing != nil {
			return ref.Missing
		}
	}
	return nil
}

package authz

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Call is one Docker request under judgement, in the user's view. It is not safe for concurrent use.
type Call struct {
	*engine.Request
	*Checker
	// Objects finds the objects that the request names.
	Objects Objects
	// Daemon reads whatever else a check needs, as the look-up user.
	Daemon *daemon.Client
	// Recreates says that the call is a step in replacing a container by its like: the one that ends
	// it, or the trial create of its successor.
	Recreates bool
	// OwnSources are the bind sources of a create that stand for the caller's own files. They never
	// reach the daemon, and so ask nothing of the host.
	OwnSources map[string]bool
	// BindAdvice, if set, tells a caller whose bind is refused how they can mount their own files.
	BindAdvice string
	// Warnings are for the client, if the reply has a place for them.
	Warnings []string
	// Annotations are for the audit event.
	Annotations map[string]string
}

// Objects is the part of a request's scope that checks use. Nothing else writes to a [engine.Ref].
type Objects interface {
	// Lookup finds the object of ref, once, and from then on addresses it so that a rename cannot
	// swap it. It returns nil if there is none, and then sets ref.Missing unless the request would
	// create the object.
	Lookup(ctx context.Context, ref *engine.Ref) (*engine.Object, error)
	// Describe is Lookup for a check that needs the object as the caller's own inspect shows it.
	Describe(ctx context.Context, ref *engine.Ref) (json.RawMessage, error)
	// Pin makes the daemon get the ID of an object that was looked up, in place of a name that could move.
	Pin(ref *engine.Ref)
	// Borrows reports whether a stored name is that of a host object that the caller's namespace is granted.
	Borrows(ctx context.Context, kind engine.Kind, stored string) bool
	// UsesHostPorts reports whether a new container's binding to these ports gets the host's own.
	UsesHostPorts(ctx context.Context, ports engine.PortRange) bool
	// DefaultNetwork is the stored name of the network that a container joins if it names none.
	DefaultNetwork() string
}

// Holds asks whether the caller has a right on the object ref, or on all objects if ref is nil.
// It looks the object up only if an authorizer needs its name. The answer is not recorded.
func (c *Call) Holds(ctx context.Context, need engine.Right, ref *engine.Ref) (Answer, error) {
	var a Attributes
	a.Verb, a.Resource, a.Subresource = need.Split()
	if a.Resource == "" {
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
		if _, err := c.Objects.Lookup(ctx, ref); err != nil {
			return Answer{}, err
		}
		a.Unresolved = false
	}
	var answer Answer
	for _, name := range ref.Names {
		a.Name = name
		answer = c.Ask(ctx, a)
		if !answer.Allowed() {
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
	c.Record(answer)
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
		if ref.Missing != nil && c.Route.Has(engine.PullsOnNotFound) && ref.Kind != engine.Image {
			return engine.Errorf(http.StatusBadRequest, "%s", engine.AsError(ref.Missing).Message)
		}
		if ref.Missing != nil {
			return ref.Missing
		}
	}
	return nil
}

// Package authz decides who may do what. An [Authorizer] sees [Attributes], never a request
// body; a [Chain] asks several in order, and the first opinion wins.
package authz

import (
	"context"
	"errors"
	"slices"
)

// Groups with a built-in meaning.
const (
	// Authenticated is a group of every caller.
	Authenticated = "system:authenticated"
	// Masters skips the authorizers, though not admission policies or plugins.
	Masters = "system:masters"
)

// Use is the verb of the questions that admission asks about privileges. They are
// cluster-scoped: their Namespace is empty, whichever namespace the request acts in.
const Use = "use"

// User is an authenticated caller.
type User struct {
	Name   string
	Groups []string
}

// In reports whether the user belongs to group.
func (u User) In(group string) bool { return slices.Contains(u.Groups, group) }

// Attributes is one question. It names either a Resource or a Path.
type Attributes struct {
	User        User
	Namespace   string // empty for a host-wide request
	Verb        string
	Resource    string
	Subresource string
	Name        string
	Path        string

	// Unresolved says that Name is as the client typed it, so it may be an ID or a prefix.
	// An authorizer whose answer depends on the name returns Deny with [ErrUnresolved];
	// the caller then looks the object up and asks again.
	Unresolved bool
}

// ErrUnresolved asks the caller for the object's real name. See [Attributes].
var ErrUnresolved = errors.New("the answer depends on the object's name")

// FullResource is the resource as a rule spells it, such as "containers/exec".
func (a Attributes) FullResource() string {
	if a.Subresource == "" {
		return a.Resource
	}
	return a.Resource + "/" + a.Subresource
}

// Namespaced reports whether the question belongs to the caller's namespace, as all but those
// about privileges and URLs do.
func (a Attributes) Namespaced() bool { return a.Resource != "" && a.Verb != Use }

// Decision is an authorizer's answer. The zero value refuses.
type Decision int

// The decisions.
const (
	Deny Decision = iota
	Allow
	NoOpinion
)

func (d Decision) String() string { return [...]string{"Deny", "Allow", "NoOpinion"}[d] }

// Authorizer answers a question, with a reason for people. Only Allow lets a request pass.
// An error beside any other decision means that the check itself failed.
type Authorizer interface {
	Authorize(ctx context.Context, a Attributes) (decision Decision, reason string, err error)
}

// Func is an Authorizer made of one function.
type Func func(ctx context.Context, a Attributes) (Decision, string, error)

// Authorize calls f.
func (f Func) Authorize(ctx context.Context, a Attributes) (Decision, string, error) {
	return f(ctx, a)
}

// Package build holds what the mediators of both builders share: who asks for a build, which rights
// they have while it runs, which images it may read and name, and what is remembered of it.
package build

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// MaxImageConfig bounds all of a built image's configuration, with its variables and its history.
// The rest of it is held to [engine.MaxMetadata].
const MaxImageConfig = 4 << 20

// Requester is the user behind one build request. It is safe for concurrent use.
type Requester struct {
	User string
	Scope
	// Tenant owns the requester's build data.
	Tenant Tenant
	// Lookups reads as the look-up user. Daemon does what a build implies, such as a pull.
	Lookups, Daemon *daemon.Client
	// Checker follows the policy of the moment. It is for questions whose answer only picks a way.
	Checker *authz.Checker
	// Judge runs check under the policy of the moment, and records the answers that it gets.
	Judge func(check func(*authz.Call) error) error
	// RecordBuild is that of [api.Gateway].
	RecordBuild func(tags []string) (end func(error), err error)
	// Admit, if set, refuses a build for which there is no disk space, and may call cancel until ctx ends.
	Admit func(ctx context.Context, cancel context.CancelCauseFunc) error
}

// Require is [host.Require] for the requester.
func (r *Requester) Require(ctx context.Context, needs ...host.Need) error {
	if len(needs) == 0 {
		return nil
	}
	return r.Judge(func(call *authz.Call) error { return host.Require(ctx, call, needs...) })
}

// RequireRight demands a right of the route table, on the named object or else on all.
func (r *Requester) RequireRight(ctx context.Context, right engine.Right, name string) error {
	var ref *engine.Ref
	if name != "" {
		ref = &engine.Ref{Names: []string{name}}
	}
	return r.Judge(func(call *authz.Call) error { return call.Require(ctx, right, ref) })
}

// RequireRegistry demands what it takes to contact the registry of image, for an instruction or flag.
func (r *Requester) RequireRegistry(ctx context.Context, command, image string) error {
	needs, err := host.RegistryNeeds(command, image)
	if err != nil {
		return err
	}
	return r.Require(ctx, needs...)
}

// Unchecked demands the privilege for something that the gateway cannot see into.
func (r *Requester) Unchecked(ctx context.Context, what string) error {
	return r.Require(ctx, host.UncheckedBuild.For(what))
}

// May reports whether the requester may use something. The answer is not recorded.
func (r *Requester) May(ctx context.Context, need host.Need) bool {
	return r.Checker.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: need.Resource, Name: need.Name}).Allowed()
}

// Quote makes a user's text short, and safe to print within one line.
func Quote(text string) string {
	const longest = 200
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return strconv.Quote(text)
}

// Invalid is the error for a build that is malformed.
func Invalid(format string, args ...any) error {
	return engine.Errorf(http.StatusBadRequest, format, args...)
}

// DecodeParameter reads a parameter of POST /build that holds JSON, if it is there.
func DecodeParameter(r *engine.Request, key string, into any) error {
	if text := r.Query.Get(key); text != "" {
		if err := json.Unmarshal([]byte(text), into); err != nil {
			return Invalid("error reading %s: %v", key, err)
		}
	}
	return nil
}

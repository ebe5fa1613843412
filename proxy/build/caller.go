// Package build holds what the mediators of both builders need to know about the caller: which
// rights they have while the build runs, and which images they may read and name.
package build

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/images"
)

// MaxImageConfig bounds all of a built image's configuration, with its variables and its history.
// The rest of it is held to [engine.MaxMetadata].
const MaxImageConfig = 4 << 20

// Caller is the user behind one build request. It is safe for concurrent use.
type Caller struct {
	User string
	// Namespace is empty for a host-wide user, whose names are not mapped.
	Namespace string
	// Tenant owns the caller's build data.
	Tenant Tenant
	// Images has only its Store for a host-wide user.
	Images images.View
	// Defaults are the namespace's limits for a step that sets none.
	Defaults policy.Defaults
	// Lookups reads as the look-up user. Daemon does what a build implies, such as a pull.
	Lookups, Daemon *daemon.Client
	// Judge runs check under the policy of the moment, and records the answers that it gets.
	Judge func(check func(*authz.Call) error) error
}

// Require is [host.Require] for the caller.
func (c *Caller) Require(ctx context.Context, needs ...host.Need) error {
	if len(needs) == 0 {
		return nil
	}
	return c.Judge(func(call *authz.Call) error { return host.Require(ctx, call, needs...) })
}

// RequireRight demands a right of the route table, on the named object or else on all.
func (c *Caller) RequireRight(ctx context.Context, need engine.Right, name string) error {
	var ref *engine.Ref
	if name != "" {
		ref = &engine.Ref{Names: []string{name}}
	}
	return c.Judge(func(call *authz.Call) error { return call.Require(ctx, need, ref) })
}

// RequireRegistry demands what it takes to contact the registry of image, for an instruction or flag.
func (c *Caller) RequireRegistry(ctx context.Context, command, image string) error {
	needs, err := host.RegistryNeeds(command, image)
	if err != nil {
		return err
	}
	return c.Require(ctx, needs...)
}

// Unchecked demands the privilege for something that the gateway cannot see into.
func (c *Caller) Unchecked(ctx context.Context, what string) error {
	return c.Require(ctx, host.UncheckedBuild.For(what))
}

// May reports whether the caller may use something. The answer is not recorded.
func (c *Caller) May(ctx context.Context, need host.Need) (allowed bool) {
	return c.Judge(func(call *authz.Call) error {
		allowed = call.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: need.Resource, Name: need.Name}).Allowed()
		return nil
	}) == nil && allowed
}

// Quote makes a caller's text short, and safe to print within one line.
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

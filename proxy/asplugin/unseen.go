package asplugin

import (
	"context"
	"errors"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
)

// unseenPart is what the daemon does not show a plugin of one kind of request.
type unseenPart struct {
	why string
	// needs is the most that the part could ask of the host. A need without a name stands for every name.
	needs []host.Need
	// body says that the part is a JSON body, which the daemon never reads as a form.
	body bool
	// ifBlind says that the part matters only if the request may have a body that was not shown.
	ifBlind bool
}

var unseenBuild = unseenPart{why: "a plugin cannot see into a build, or whose it is", needs: []host.Need{host.UncheckedBuild.For("")}}

var unseen = map[engine.Right]unseenPart{
	"create builds": unseenBuild,
	"delete builds": unseenBuild,
	"create system/login": {
		why:   "the daemon withholds which registry a login is for",
		needs: []host.Need{{Resource: "registries"}, {Resource: "privileges", Name: "local-registry"}},
		body:  true,
	},
	// A form would turn an import into a pull from anywhere.
	"create images/import": {
		why:     "a plugin cannot tell an archive from a form that overrides the query",
		needs:   []host.Need{{Resource: "privileges"}},
		ifBlind: true,
	},
}

// require asks for rights that the request might not need through the gateway.
func require(ctx context.Context, call *authz.Call, why string, needs []host.Need) error {
	for _, need := range needs {
		a := authz.Attributes{Verb: authz.Use, Resource: need.Resource, Name: need.Name}
		if err := call.Ask(ctx, a).Refusal(); err != nil {
			return because(why, err)
		}
		// An authorizer that abstains without a name may still deny some names.
		a.Unresolved = true
		if a.Name == "" && errors.Is(call.Ask(ctx, a).Err, authz.ErrUnresolved) {
			return needsProxy("%s, and an authorizer decides by name which %s user %q may use", why, a.Resource, call.User.Name)
		}
	}
	return nil
}

// cannotBlank refuses a read whose environment values the gateway would hide, with the grant
// that would show them if there is one.
func cannotBlank(ctx context.Context, call *authz.Call) error {
	const why = "a plugin cannot blank environment values"
	answer, err := call.Holds(ctx, call.Route.EnvRight, nil)
	if err == nil && !answer.Allowed() {
		return because(why, answer.Refusal())
	}
	return needsProxy("%s, and user %q may not see those of this object", why, call.User.Name)
}

func because(why string, err error) error {
	refusal := engine.AsError(err)
	refusal.Message = why + ", and " + refusal.Message
	return refusal
}

package asplugin

import (
	"context"
	"errors"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
)

// worstCase lists the most that a request could ask of the host in the part that a plugin cannot
// see, and says which part that is. A need without a name stands for every name.
func worstCase(route *engine.Route, blind bool) (why string, needs []host.Need) {
	switch {
	case route.Resource == "builds" && route.Verb != "deletecollection":
		return "a plugin cannot see into a build, or whose it is", []host.Need{host.UncheckedBuild.For("")}
	case route.Right == login:
		return "the daemon withholds which registry a login is for", []host.Need{{Resource: "registries"}, {Resource: "privileges", Name: "local-registry"}}
	case blind && route.Right == "create images/import": // a form would turn it into a pull from anywhere
		return "a plugin cannot tell an archive from a form that overrides the query", []host.Need{{Resource: "privileges"}}
	}
	return "", nil
}

// require asks for rights that the request might not need through the gateway.
func require(ctx context.Context, call *authz.Call, why string, needs []host.Need) error {
	for _, need := range needs {
		a := authz.Attributes{Verb: authz.Use, Resource: need.Resource, Name: need.Name}
		if err := call.Ask(ctx, a).Refusal(); err != nil {
			return because(why, err)
		}
		// An authorizer that abstains without a name may still deny some names.
		if a.Unresolved = true; a.Name == "" && errors.Is(call.Ask(ctx, a).Err, authz.ErrUnresolved) {
			return needsProxy("%s, and an authorizer decides by name which %s user %q may use", why, a.Resource, call.User.Name)
		}
	}
	return nil
}

// cannotBlank refuses a read whose environment values the gateway would hide, with the grant
// that would show them if there is one.
func cannotBlank(ctx context.Context, call *authz.Call) error {
	const why = "a plugin cannot blank environment values"
	if answer, err := call.Holds(ctx, call.Route.EnvRight, nil); err == nil && !answer.Allowed() {
		return because(why, answer.Refusal())
	}
	return needsProxy("%s, and user %q may not see those of this object", why, call.User.Name)
}

func because(why string, err error) error {
	refusal := engine.AsError(err)
	refusal.Message = why + ", and " + refusal.Message
	return refusal
}

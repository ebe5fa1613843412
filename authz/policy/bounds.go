package policy

import (
	"context"
	"net/http"
	"slices"
	"strconv"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/internal/suggest"
)

// What a bounding role need not spell out, if the user has it. The roles are those that everybody is
// bound to. The resources say only where images may come from, and the role's verbs what is done with them.
var (
	commonRoles  = []string{"system:discovery", "system:random-ports"}
	imageSources = []string{"registries", "hostimages"}
)

// Within is [Snapshot.Chain] for a caller with those bounds: it allows what the chain and each role allow.
func (s *Snapshot) Within(bounds authz.Bounds) authz.Authorizer {
	if len(bounds.Roles) == 0 {
		return s.Chain
	}
	return authz.Func(func(ctx context.Context, a authz.Attributes) (authz.Decision, string, error) {
		decision, reason, err := s.Chain.Authorize(ctx, a)
		if decision != authz.Allow || s.isCommon(ctx, a) {
			return decision, reason, err
		}
		for _, role := range bounds.Roles {
			switch answer := s.askRole(ctx, role, a); {
			case answer.Err != nil:
				return authz.Deny, "", answer.Err
			case !answer.Allowed(): // no Deny, as the role may have another right that serves
				return authz.NoOpinion, authz.BeyondRole + strconv.Quote(role), nil
			}
		}
		return decision, reason, err
	})
}

// askRole counts a folder of the role's for what is below it.
func (s *Snapshot) askRole(ctx context.Context, role string, a authz.Attributes) authz.Answer {
	return host.Ask(ctx, &authz.Checker{User: a.User, Namespace: a.Namespace, Authorizer: s.roles.Role(role)}, a)
}

func (s *Snapshot) isCommon(ctx context.Context, a authz.Attributes) bool {
	if a.Namespaced() {
		return false
	}
	allows := func(role string) bool { return s.askRole(ctx, role, a).Allowed() }
	return slices.Contains(imageSources, a.Resource) || slices.ContainsFunc(commonRoles, allows)
}

// CheckRole refuses a name that is neither a ClusterRole's nor that of a Role in the namespace.
func (s *Snapshot) CheckRole(namespace, role string) error {
	if _, exists := s.RulesOf(namespace, role); exists {
		return nil
	}
	const longest, maxCompared = 253, 500
	names := s.roles.RoleNames(namespace)
	if nearest := suggest.Nearest(role[:min(len(role), longest)], names[:min(len(names), maxCompared)]); nearest != "" {
		return engine.Errorf(http.StatusBadRequest, "there is no role %.80q; did you mean %q?", role, nearest)
	}
	return engine.Errorf(http.StatusBadRequest, "there is no role %.80q; the usual ones are view, edit, ci-runner and traefik", role)
}

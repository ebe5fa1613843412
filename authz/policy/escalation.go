package policy

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/rbac"
	"dockgate/engine"
)

// shownMissing is how many of the missing rights a refusal names.
const shownMissing = 5

// RulesOf returns the rules, aggregated ones included, of the role that a binding in the namespace
// means by name: a Role before a ClusterRole.
func (s *Snapshot) RulesOf(namespace, role string) (rules []rbac.Rule, exists bool) {
	for _, kind := range []string{rbac.KindRole, rbac.KindClusterRole} {
		rules, exists = s.roles.RoleRules(&rbac.Binding{Namespace: namespace, RoleRef: rbac.Ref{Kind: kind, Name: role}})
		if exists {
			break
		}
	}
	return rules, exists
}

// MayBind is [MayGrant] for all the rules of a role. One that does not exist is refused, as it could
// come to hold anything.
func (s *Snapshot) MayBind(ctx context.Context, giver *authz.Checker, role string) error {
	rules, exists := s.RulesOf(giver.Namespace, role)
	if !exists {
		return engine.Errorf(http.StatusBadRequest, "there is no role %q; the usual ones are view, edit and admin", role)
	}
	return mayGive(ctx, giver, fmt.Sprintf("the role %q", role), rules)
}

// MayGrant refuses to let giver hand out, in the giver's Namespace, a right that the giver lacks
// there. It asks the giver's whole chain. A wildcard takes the same wildcard, as in Kubernetes, and
// also each right that it stands for, as an earlier authorizer may deny one of those.
func MayGrant(ctx context.Context, giver *authz.Checker, rules []rbac.Rule) error {
	return mayGive(ctx, giver, "that right", rules)
}

func mayGive(ctx context.Context, giver *authz.Checker, what string, rules []rbac.Rule) error {
	var missing []string
	asked := map[string]bool{}
	for a := range rightsIn(rules) {
		right := strings.TrimSpace(a.Verb + " " + a.FullResource() + a.Path + " " + a.Name)
		// A RoleBinding gives no privileges or URLs, whatever its role says.
		if asked[right] || giver.Namespace != "" && !a.Namespaced() {
			continue
		}
		asked[right] = true
		answer := host.Ask(ctx, giver, a)
		if answer.Allowed() {
			continue
		}
		giver.Record(answer)
		if answer.Err != nil {
			return answer.Refusal()
		}
		if len(missing) == shownMissing {
			missing = append(missing, "and more")
			break
		}
		missing = append(missing, right)
	}
	if len(missing) == 0 {
		return nil
	}
	where := "host-wide"
	if giver.Namespace != "" {
		where = fmt.Sprintf("in the namespace %q", giver.Namespace)
	}
	return engine.Errorf(http.StatusForbidden, "forbidden: User %q cannot hand out %s %s, as they lack: %s\n"+
		"Hand out less, or ask an administrator to do it.", giver.User.Name, what, where, strings.Join(missing, ", "))
}

// rightsIn yields what the rules spell out, and after each wildcard the rights that it covers.
func rightsIn(rules []rbac.Rule) iter.Seq[authz.Attributes] {
	return func(yield func(authz.Attributes) bool) {
		for _, rule := range rules {
			for a := range rule.Questions() {
				if !yield(a) || slices.ContainsFunc(coveredBy(a), func(one authz.Attributes) bool { return !yield(one) }) {
					return
				}
			}
		}
	}
}

func coveredBy(pattern authz.Attributes) (rights []authz.Attributes) {
	if pattern.Resource == "" || pattern.Verb != "*" && pattern.Resource != "*" {
		return nil
	}
	covers := rbac.Coverage([]rbac.Rule{rbac.RuleFor(pattern)})
	verbsOf := engine.Vocabulary()
	for _, resource := range slices.Sorted(maps.Keys(verbsOf)) {
		for _, verb := range verbsOf[resource] {
			a := authz.Attributes{Verb: verb, Name: pattern.Name}
			a.Resource, a.Subresource, _ = strings.Cut(resource, "/")
			if covers(rbac.RuleFor(a)) {
				rights = append(rights, a)
			}
		}
	}
	return rights
}

package review

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/node"
	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/proxy/namespace"
)

// lister is an authorizer whose rules can be read. It never denies.
type lister interface {
	authz.Authorizer
	Subjects(namespace string) []authz.User
	Rules(user authz.User, namespace string) iter.Seq2[rbac.Rule, string]
}

var everything = []rbac.Rule{{Verbs: []string{"*"}, Resources: []string{"*"}}, {Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}}

// listers returns the authorizers that can be read and that a question can reach, and what
// keeps the list from being complete. The Node authorizer counts as that only with nodes set.
func listers(chain authz.Chain, nodes bool) (found []lister, incomplete []string) {
	for _, link := range chain {
		switch authorizer := link.Authorizer.(type) {
		case lister:
			found = append(found, authorizer)
		case authz.Always:
			if authz.Decision(authorizer) == authz.Allow {
				found = append(found, allowAll{authorizer})
			}
			return found, incomplete
		default:
			if _, isNode := authorizer.(*node.Authorizer); nodes || !isNode {
				incomplete = append(incomplete, fmt.Sprintf("the authorizer %q has no list of rules", link.Name))
			}
		}
	}
	return found, incomplete
}

type allowAll struct{ authz.Always }

func (allowAll) Subjects(string) []authz.User {
	return []authz.User{{Groups: []string{authz.Authenticated}}}
}

func (allowAll) Rules(authz.User, string) iter.Seq2[rbac.Rule, string] {
	return func(yield func(rbac.Rule, string) bool) {
		_ = yield(everything[0], "AlwaysAllow") && yield(everything[1], "AlwaysAllow")
	}
}

// Held is a rule with the binding or the line that gives it.
type Held struct {
	rbac.Rule
	From string `json:"from"`
}

// RuleList is what a caller may do. What a webhook would deny is not taken out.
type RuleList struct {
	User       string   `json:"user"`
	Namespace  string   `json:"namespace,omitempty"`
	Rules      []Held   `json:"rules"`
	Incomplete []string `json:"incomplete,omitempty"`
}

// Rules lists what caller may do.
func Rules(_ context.Context, snapshot *policy.Snapshot, caller Subject, q Query) RuleList {
	within, err := q.namespace(snapshot, caller)
	list := RuleList{User: caller.Name, Namespace: within, Rules: []Held{}}
	bySource := map[string][]rbac.Rule{}
	switch {
	case err != nil:
		list.Incomplete = []string{err.Error()}
	case caller.In(authz.Masters):
		bySource["Group "+authz.Masters] = everything
	default:
		var sources []lister
		sources, list.Incomplete = listers(snapshot.Chain, caller.In(node.Group))
		for _, source := range sources {
			for rule, from := range source.Rules(caller.User, within) {
				for a := range rule.Questions() {
					if within == "" || namespace.Offers(a) {
						bySource[from] = append(bySource[from], rbac.RuleFor(a))
					}
				}
			}
		}
	}
	for _, role := range caller.Bounds.Roles {
		list.Incomplete = append(list.Incomplete, fmt.Sprintf("%s%q, which must allow a call too", authz.BeyondRole, role))
	}
	for _, from := range slices.Sorted(maps.Keys(bySource)) {
		for _, rule := range rbac.Compact(bySource[from]) {
			list.Rules = append(list.Rules, Held{rule, from})
		}
	}
	return list
}

// Holder is a user, a group, or a user while in a group, that has a right.
type Holder struct {
	User   string `json:"user,omitempty"`
	Group  string `json:"group,omitempty"`
	Reason string `json:"reason"`
	// Members are the known users of the group. [WhoCan] leaves them to its caller.
	Members []string `json:"members,omitempty"`
}

// Holders is the answer to "who can?".
type Holders struct {
	Holders    []Holder `json:"holders"`
	Incomplete []string `json:"incomplete,omitempty"`
}

// WhoCan lists whom the policy allows the query, in q.Namespace or else host-wide.
func WhoCan(ctx context.Context, snapshot *policy.Snapshot, q Query) Holders {
	sources, incomplete := listers(snapshot.Chain, false)
	holders := []Holder{{Group: authz.Masters, Reason: "skips the authorizers"}}
	seen := map[[2]string]bool{{"", authz.Masters}: true}
	for _, source := range sources {
		for _, subject := range source.Subjects(q.Namespace) {
			key := [2]string{subject.Name, cmp.Or(subject.Groups...)}
			checker := &authz.Checker{User: subject, Namespace: q.Namespace, Authorizer: source}
			answer := host.Ask(ctx, checker, q.Attributes(subject, q.Namespace))
			if answer.Allowed() && !seen[key] {
				seen[key] = true
				holders = append(holders, Holder{User: key[0], Group: key[1], Reason: answer.Reason})
			}
		}
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Group, b.Group)) })
	return Holders{holders, incomplete}
}

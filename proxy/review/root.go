package review

import (
	"cmp"
	"slices"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/rbac"
)

// RootHolder is a user, a group, or a user while in a group, that can become root on the host.
// Its Reason is the binding or the line that gives the Rules.
type RootHolder struct {
	Holder
	// Rules is the part of that grant which is root.
	Rules []rbac.Rule `json:"rules,omitempty"`
}

// RootHolders is the answer to "who can become root?".
type RootHolders struct {
	Holders []RootHolder `json:"holders"`
	// Incomplete names those of whom the policy files cannot tell.
	Incomplete []string `json:"incomplete,omitempty"`
}

// Host is what [WhoCanBeRoot] must be told, as the policy does not hold it.
type Host struct {
	// Members has the known users of each group.
	Members map[string][]string
	// RootPaths are root to mount, beside the usual ones.
	RootPaths []string
	// Invited holds the users who are promised a host-wide role, each with that role.
	Invited map[string]string
}

// WhoCanBeRoot lists who holds a grant that [authz.Attributes.Root] reports, or may use the
// containers' sockets of a user who does.
func WhoCanBeRoot(snapshot *policy.Snapshot, host Host) RootHolders {
	sources, incomplete := listers(snapshot.Chain, false)
	rootUsers := map[string]bool{}
	isRoot := func(a authz.Attributes) bool {
		return a.Root() || slices.ContainsFunc(host.RootPaths, a.Reaches) || a.Covers(authz.Use, "sockets") && rootUsers[a.Name]
	}
	for { // until no further user is found whose sockets would count
		holders := append(holdersOf(sources, isRoot), RootHolder{Holder: Holder{Group: authz.Masters, Reason: "skips the authorizers"}})
		for user, role := range host.Invited {
			rules, _ := snapshot.RulesOf("", role) // a role that has gone gives nothing
			if root := matching(isRoot, rules...); len(root) > 0 {
				holders = append(holders, RootHolder{Holder{User: user, Reason: "an invitation to the role " + role}, rbac.Compact(root)})
			}
		}
		known := len(rootUsers)
		for i := range holders {
			holder := &holders[i]
			if holder.User != "" {
				rootUsers[holder.User] = true
				continue
			}
			holder.Members = host.Members[holder.Group]
			for _, member := range holder.Members {
				rootUsers[member] = true
			}
		}
		if len(rootUsers) == known {
			slices.SortFunc(holders, func(a, b RootHolder) int {
				return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Reason, b.Reason))
			})
			return RootHolders{holders, incomplete}
		}
	}
}

// holdersOf returns one holder for each subject and binding with host-wide rules that match.
func holdersOf(sources []lister, match func(authz.Attributes) bool) (holders []RootHolder) {
	type holding struct{ user, group, from string }
	held := map[holding][]rbac.Rule{}
	for _, source := range sources {
		for _, subject := range source.Subjects("") {
			for rule, from := range source.Rules(subject, "") {
				if found := matching(match, rule); len(found) > 0 {
					key := holding{subject.Name, cmp.Or(subject.Groups...), from}
					held[key] = append(held[key], found...)
				}
			}
		}
	}
	for key, rules := range held {
		holders = append(holders, RootHolder{Holder{User: key.user, Group: key.group, Reason: key.from}, rbac.Compact(rules)})
	}
	return holders
}

// matching returns a rule for each right in rules that matches.
func matching(match func(authz.Attributes) bool, rules ...rbac.Rule) (found []rbac.Rule) {
	for _, rule := range rules {
		for a := range rule.Questions() {
			if match(a) {
				found = append(found, rbac.RuleFor(a))
			}
		}
	}
	return found
}

package rbac

import (
	"maps"
	"slices"

	"dockgate/authz"
	"dockgate/internal/suggest"
)

// NameLabel is a label that every ClusterRole has, with its name for a value.
const NameLabel = "kubernetes.io/metadata.name"

// Aggregation makes a ClusterRole's rules those of every ClusterRole that a selector matches.
type Aggregation struct {
	Selectors []Selector `yaml:"clusterRoleSelectors"`
}

// Selector is Kubernetes' label selector. All its parts must match.
type Selector struct {
	MatchLabels      map[string]string `yaml:"matchLabels,omitempty"`
	MatchExpressions []Requirement     `yaml:"matchExpressions,omitempty"`
}

// Requirement is one of a selector's expressions.
type Requirement struct {
	Key      string   `yaml:"key"`
	Operator string   `yaml:"operator"`
	Values   []string `yaml:"values,flow,omitempty"`
}

var operators = []string{"In", "NotIn", "Exists", "DoesNotExist"}

// Matches reports whether labels satisfy the selector.
func (s Selector) Matches(labels map[string]string) bool {
	for key, want := range s.MatchLabels {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	for _, r := range s.MatchExpressions {
		value, found := labels[r.Key]
		if r.Operator == "In" || r.Operator == "NotIn" {
			found = found && slices.Contains(r.Values, value)
		}
		if found != (r.Operator == "In" || r.Operator == "Exists") {
			return false
		}
	}
	return true
}

// Validate reports the selector's faults as errors of the given field.
func (s Selector) Validate(field string) error {
	var found authz.Faults
	for i, r := range s.MatchExpressions {
		at := authz.Item(field+".matchExpressions", i)
		switch {
		case r.Key == "":
			found.Addf(at, "key is missing; name a label")
		case !slices.Contains(operators, r.Operator):
			found.Add(at+".operator", suggest.Unknown("operator", r.Operator, operators))
		case (r.Operator == "In" || r.Operator == "NotIn") != (len(r.Values) > 0):
			found.Addf(at+".values", "In and NotIn need values, and Exists and DoesNotExist take none")
		}
	}
	return found.Err()
}

// aggregate returns each role's rules. Aggregation is transitive, and a cycle adds nothing.
func aggregate(roles []Role) [][]Rule {
	labels := make([]map[string]string, len(roles))
	for i, role := range roles {
		if role.Namespace == "" {
			labels[i] = map[string]string{NameLabel: role.Name}
			maps.Copy(labels[i], role.Labels)
		}
	}
	members := map[int][]int{}
	for i, role := range roles {
		if role.Aggregation == nil {
			continue
		}
		for j, other := range roles {
			matches := func(s Selector) bool { return s.Matches(labels[j]) }
			if other.Namespace == "" && slices.ContainsFunc(role.Aggregation.Selectors, matches) {
				members[i] = append(members[i], j)
			}
		}
	}
	rules := make([][]Rule, len(roles))
	seenBy := slices.Repeat([]int{none}, len(roles))
	var collect func(into, from int)
	collect = func(into, from int) {
		if seenBy[from] == into {
			return
		}
		seenBy[from] = into
		if roles[from].Aggregation == nil {
			rules[into] = append(rules[into], roles[from].Rules...)
		}
		for _, member := range members[from] {
			collect(into, member)
		}
	}
	for i := range roles {
		collect(i, i)
	}
	return rules
}

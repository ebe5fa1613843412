package cel

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/suggest"
)

// Match selects requests. A binding's narrows its policy's.
type Match struct {
	ResourceRules        []Rule        `yaml:"resourceRules"`
	ExcludeResourceRules []Rule        `yaml:"excludeResourceRules"`
	NamespaceSelector    rbac.Selector `yaml:"namespaceSelector"`
	ObjectSelector       rbac.Selector `yaml:"objectSelector"`
	// MatchPolicy has no effect: a rule covers every API version.
	MatchPolicy string `yaml:"matchPolicy"`
}

// Rule selects routes by operation and resource, and their requests by name and scope.
type Rule struct {
	Operations    []string `yaml:"operations"`
	Resources     []string `yaml:"resources"`
	ResourceNames []string `yaml:"resourceNames"`
	Scope         string   `yaml:"scope"`
	// APIGroups and APIVersions have no effect.
	APIGroups   []string `yaml:"apiGroups"`
	APIVersions []string `yaml:"apiVersions"`
}

// The scopes of a rule. A host-wide call is what Kubernetes calls cluster-scoped.
const (
	clusterScope    = "Cluster"
	namespacedScope = "Namespaced"
)

func (r Rule) hasEveryScope() bool { return r.Scope == "" || r.Scope == "*" }

// operations maps a route's verb to its operation.
var operations = map[string]string{
	"create": "CREATE", "update": "UPDATE", "delete": "DELETE", "deletecollection": "DELETE",
	"get": "READ", "list": "READ", "watch": "READ",
}

// routeFact is what admission policies know of a route beyond its right.
type routeFact struct {
	// subresource, if set, replaces the route's own. The calls on an exec that exists have one each,
	// so that a policy on containers/exec meets only the body that says what is to run.
	subresource string
	// connects marks the calls that Kubernetes gives the operation CONNECT.
	connects bool
	// prunes marks a call that names no object and may remove any. So a policy that selects
	// objects by name or label applies to it.
	prunes bool
	// rollsBack marks a call whose body the daemon ignores under ?rollback=previous.
	rollsBack bool
}

var routeFacts = engine.Table(map[string]routeFact{
	"POST /exec/{*}/start":             {subresource: "exec/start"},
	"POST /exec/{*}/resize":            {subresource: "exec/resize"},
	"GET /exec/{*}/json":               {subresource: "exec/json"},
	"POST /containers/{*}/exec":        {connects: true},
	"POST /containers/{*}/attach":      {connects: true},
	"GET /containers/{*}/attach/ws":    {connects: true},
	"POST /containers/{*}/resize":      {connects: true},
	"POST /containers/{*}/portforward": {connects: true},
	"POST /containers/prune":           {prunes: true},
	"POST /images/prune":               {prunes: true},
	"POST /volumes/prune":              {prunes: true},
	"POST /networks/prune":             {prunes: true},
	"POST /build/prune":                {prunes: true},
	"POST /services/{}/update":         {rollsBack: true},
})

func subresource(route *engine.Route) string {
	return cmp.Or(routeFacts[route].subresource, route.Subresource)
}

func hasOperation(route *engine.Route, operation string) bool {
	if operation == "CONNECT" {
		return routeFacts[route].connects
	}
	return operation == "*" || operation == operations[route.Verb]
}

func hasResource(route *engine.Route, pattern string) bool {
	resource, sub, _ := strings.Cut(pattern, "/")
	return route.OnResource() && (resource == "*" || resource == route.Resource) && (sub == "*" || sub == subresource(route))
}

func (r Rule) covers(route *engine.Route) bool {
	return slices.ContainsFunc(r.Operations, func(operation string) bool { return hasOperation(route, operation) }) &&
		slices.ContainsFunc(r.Resources, func(pattern string) bool { return hasResource(route, pattern) })
}

// check refuses a rule with a part that selects nothing, as that is a policy which is not enforced.
func (r Rule) check(field string, found *authz.Faults) {
	before := len(*found)
	if len(r.Operations) == 0 || len(r.Resources) == 0 {
		found.Addf(field, "needs both operations and resources")
	}
	for i, operation := range r.Operations {
		found.Add(authz.Item(field+".operations", i),
			suggest.OneOf("operation", operation, "CREATE", "UPDATE", "DELETE", "READ", "CONNECT", "*"))
	}
	// Deleting the last name of an exclusion must not exempt every object.
	if r.ResourceNames != nil && len(r.ResourceNames) == 0 {
		found.Addf(field+".resourceNames", "a name is missing; list the names, or leave resourceNames out to match every name")
	}
	if r.Scope != "" {
		found.Add(field+".scope", suggest.OneOf("scope", r.Scope, clusterScope, namespacedScope, "*"))
	}
	for i, pattern := range r.Resources {
		var known, offered []string
		for _, route := range engine.Routes {
			known = append(known, path.Join(route.Resource, subresource(route)))
			if hasResource(route, pattern) {
				offered = append(offered, operations[route.Verb])
			}
		}
		at := authz.Item(field+".resources", i)
		one := Rule{Operations: r.Operations, Resources: []string{pattern}}
		if offered == nil {
			found.Add(at, suggest.Unknown("resource", pattern, slices.DeleteFunc(known, func(name string) bool { return name == "" })))
		} else if len(*found) == before && !slices.ContainsFunc(engine.Routes, one.covers) {
			slices.Sort(offered)
			found.Addf(at, "%s has none of these operations; it has %s", pattern, strings.Join(slices.Compact(offered), ", "))
		}
	}
}

// matcher is a Match with its rules sorted by route.
type matcher struct {
	include, exclude   map[*engine.Route][]Rule
	namespaces, labels *rbac.Selector // nil selects all
}

func (m Match) compile(field string, found *authz.Faults) *matcher {
	byRoute := func(key string, rules []Rule) map[*engine.Route][]Rule {
		index := map[*engine.Route][]Rule{}
		for i, rule := range rules {
			rule.check(authz.Item(field+"."+key, i), found)
			for _, route := range engine.Routes {
				if rule.covers(route) {
					index[route] = append(index[route], rule)
				}
			}
		}
		return index
	}
	selector := func(key string, s rbac.Selector) *rbac.Selector {
		if len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
			return nil
		}
		found.Add(field, s.Validate(key))
		return &s
	}
	if len(m.ResourceRules) == 0 {
		m.ResourceRules = []Rule{{Operations: []string{"*"}, Resources: []string{"*/*"}}}
	}
	return &matcher{
		byRoute("resourceRules", m.ResourceRules), byRoute("excludeResourceRules", m.ExcludeResourceRules),
		selector("namespaceSelector", m.NamespaceSelector), selector("objectSelector", m.ObjectSelector),
	}
}

// covers reports whether any request on the route can match.
func (m *matcher) covers(route *engine.Route) bool {
	return m.include[route] != nil && !slices.ContainsFunc(m.exclude[route], func(r Rule) bool {
		return len(r.ResourceNames) == 0 && r.hasEveryScope()
	})
}

// matches leaves for last what may need a look-up.
func (m *matcher) matches(in *input) (bool, error) {
	// As in Kubernetes, the selector never exempts a host-wide call, which can reach every namespace.
	if m.namespaces != nil && in.scope() == namespacedScope && !m.namespaces.Matches(in.namespaceLabels) {
		return false, nil
	}
	// An object with several names is included by any of them, and excluded only by all.
	if included, err := anyRule(m.include[in.Route], in, false); !included {
		return false, err
	}
	if excluded, err := anyRule(m.exclude[in.Route], in, true); excluded || err != nil {
		return false, err
	}
	if m.labels == nil || routeFacts[in.Route].prunes {
		return true, nil
	}
	for _, read := range []func() (any, error){in.object, in.oldObject} {
		object, err := read()
		if labels, labelled := labelsOf(object); err != nil || labelled && m.labels.Matches(labels) {
			return err == nil, err
		}
	}
	return false, nil
}

// scope is the call's, in a rule's words.
func (in *input) scope() string {
	if in.Namespace == "" {
		return clusterScope
	}
	return namespacedScope
}

func anyRule(rules []Rule, in *input, everyName bool) (bool, error) {
	for _, rule := range rules {
		if !rule.hasEveryScope() && rule.Scope != in.scope() {
			continue
		}
		if len(rule.ResourceNames) == 0 || routeFacts[in.Route].prunes && !everyName {
			return true, nil
		}
		names, err := in.names()
		if err != nil {
			return false, err
		}
		listed := 0
		for _, name := range names {
			if slices.Contains(rule.ResourceNames, name) {
				listed++
			}
		}
		if listed > 0 && (!everyName || listed == len(names)) {
			return true, nil
		}
	}
	return false, nil
}

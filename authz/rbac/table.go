package rbac

import (
	"slices"
	"strings"

	"dockgate/authz"
)

const (
	all  = "*"
	none = -1
)

// table holds rules by what they allow. Each entry keeps the origin that it was added with.
type table struct {
	entries   map[action]*entry
	prefixes  []string // of the URLs that end in *
	wildcards bool
	size      int
}

// action is a verb on a resource. A URL, or its pattern, is the subresource of no resource.
type action struct{ verb, resource, subresource string }

// entry says which origins allow one action.
type entry struct {
	every int // the origin that allows every name, or none
	names map[string]int
}

func distinct(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

func (t *table) add(rules []Rule, origin int) {
	if t.entries == nil {
		t.entries = map[action]*entry{}
	}
	for _, rule := range rules {
		for _, verb := range distinct(rule.Verbs) {
			for _, full := range distinct(rule.Resources) {
				resource, subresource, _ := strings.Cut(full, "/")
				t.put(action{verb, resource, subresource}, rule.ResourceNames, origin)
			}
			for _, url := range rule.NonResourceURLs {
				key := action{verb, "", url}
				if strings.HasSuffix(url, all) && t.entries[key] == nil {
					t.prefixes = append(t.prefixes, url)
				}
				t.put(key, nil, origin)
			}
		}
	}
}

func (t *table) put(key action, names []string, origin int) {
	t.wildcards = t.wildcards || key.verb == all || key.resource == all
	t.size += 1 + len(names)
	c := t.entries[key]
	if c == nil {
		c = &entry{every: none}
		t.entries[key] = c
	}
	if len(names) == 0 {
		c.every = origin
		return
	}
	if c.names == nil {
		c.names = make(map[string]int, len(names))
	}
	for _, name := range names {
		c.names[name] = origin
	}
}

// find returns the origin of a rule that allows a, or none. An unresolved name matches
// nothing; byName then says whether the real one might.
func (t *table) find(a *authz.Attributes) (origin int, byName bool) {
	origin = none
	allows := func(verb, resource, subresource string) bool {
		c := t.entries[action{verb, resource, subresource}]
		switch {
		case c == nil:
		case c.every != none:
			origin = c.every
		case a.Unresolved:
			byName = true
		default:
			if from, ok := c.names[a.Name]; ok {
				origin = from
			} else if a.Resource == authz.HostPorts {
				origin = findPorts(c.names, a.Name)
			}
		}
		return origin != none
	}
	anyVerb := func(resource, subresource string) bool {
		return allows(a.Verb, resource, subresource) || t.wildcards && allows(all, resource, subresource)
	}
	switch {
	case a.Resource == "":
		_ = anyVerb("", a.Path) || slices.ContainsFunc(t.prefixes, func(pattern string) bool {
			return strings.HasPrefix(a.Path, strings.TrimRight(pattern, all)) && anyVerb("", pattern)
		})
	case anyVerb(a.Resource, a.Subresource):
	case t.wildcards:
		_ = anyVerb(all, "") || a.Subresource != "" && anyVerb(all, a.Subresource)
	}
	return origin, byName
}

// findPorts returns the first origin of a range that holds the ports, or none.
func findPorts(ranges map[string]int, ports string) int {
	found := none
	for granted, origin := range ranges {
		if authz.CoversPorts(granted, ports) && (found == none || origin < found) {
			found = origin
		}
	}
	return found
}

// Coverage returns a test of whether rules allow everything that another rule does.
func Coverage(rules []Rule) func(Rule) bool {
	var t table
	t.add(rules, 0)
	return func(rule Rule) bool {
		for a := range rule.Questions() {
			if origin, _ := t.find(&a); origin == none {
				return false
			}
		}
		return true
	}
}

package rbac

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Compact returns a short, sorted list of rules that allows exactly what rules do.
func Compact(rules []Rule) []Rule {
	anyName := Coverage(slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return len(r.ResourceNames) > 0 }))
	var single []Rule
	for _, rule := range rules {
		for a := range rule.Questions() {
			if one := RuleFor(a); a.Name == "" || !anyName(one) {
				single = append(single, one)
			}
		}
	}
	for _, field := range []func(*Rule) *[]string{
		func(r *Rule) *[]string { return &r.Verbs },
		func(r *Rule) *[]string { return &r.ResourceNames },
		func(r *Rule) *[]string { return &r.NonResourceURLs },
		func(r *Rule) *[]string { return &r.Resources },
	} {
		single = mergeBy(single, field)
	}
	return single
}

// mergeBy joins the rules that differ in only one field, which all of them have.
func mergeBy(rules []Rule, field func(*Rule) *[]string) (merged []Rule) {
	groups := map[string]*Rule{}
	for _, rule := range rules {
		values := *field(&rule)
		*field(&rule) = make([]string, min(len(values), 1)) // so that a rule with no values, which means all, stays apart
		var key strings.Builder
		for _, list := range [][]string{rule.NonResourceURLs, rule.ResourceNames, rule.Verbs, rule.Resources} {
			for _, word := range list {
				key.WriteString(strconv.Quote(word))
			}
			key.WriteByte(' ')
		}
		*field(&rule) = nil
		if groups[key.String()] == nil {
			groups[key.String()] = &rule
		}
		into := field(groups[key.String()])
		*into = append(*into, values...)
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		*field(groups[key]) = distinct(*field(groups[key]))
		merged = append(merged, *groups[key])
	}
	return merged
}

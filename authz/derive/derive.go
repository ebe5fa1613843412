// Package derive writes roles: from what a user was seen to need, or from the switches of a
// docker-socket-proxy.
package derive

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/authz/rbac"
)

func builtIn(roles ...string) func(authz.Attributes) bool {
	coverage := sync.OnceValue(func() func(rbac.Rule) bool { return rbac.Coverage(policy.BuiltInRules(roles...)) })
	return func(a authz.Attributes) bool { return coverage()(rbac.RuleFor(a)) }
}

var (
	everyoneMay = builtIn("system:discovery")
	viewMay     = builtIn("view")
	editMay     = builtIn("edit")
)

// dangerous is whatever goes beyond everyday work. Pulling from a registry does not.
func dangerous(a authz.Attributes) bool { return !editMay(a) && a.Resource != "registries" }

// right is a question without its user.
type right struct{ namespace, verb, resource, subresource, name, path string }

func rightOf(a authz.Attributes) right {
	return right{a.Namespace, a.Verb, a.Resource, a.Subresource, a.Name, a.Path}
}

func (r right) of(user string) authz.Attributes {
	return authz.Attributes{
		User: authz.User{Name: user}, Namespace: r.namespace, Verb: r.verb,
		Resource: r.resource, Subresource: r.subresource, Name: r.name, Path: r.path,
	}
}

// rights is a set.
type rights map[right]bool

// manifests gives user the rights, through a role and a binding in each place where they apply.
func (rs rights) manifests(name, user string) ([]byte, error) {
	rules := map[string][]rbac.Rule{}
	for r := range rs {
		rules[r.namespace] = append(rules[r.namespace], rbac.RuleFor(r.of(user)))
	}
	var out []byte
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		text, err := edit.Manifest(name, namespace, user, rbac.Compact(rules[namespace]))
		if err != nil {
			return nil, err
		}
		out = append(append(out, "---\n"...), text...)
	}
	return out, nil
}

// commands lists the grant command of each right.
func (rs rights) commands(user string) (lines []string) {
	for r := range rs {
		lines = append(lines, "  "+r.of(user).GrantCommand())
	}
	slices.Sort(lines)
	return lines
}

// comment turns every line, by YAML's idea of a line, into a comment.
func comment(out *bytes.Buffer, paragraphs ...string) {
	lineBreak := func(r rune) bool { return strings.ContainsRune("\n\r\u0085\u2028\u2029", r) }
	for line := range strings.FieldsFuncSeq(strings.Join(paragraphs, "\n"), lineBreak) {
		fmt.Fprintf(out, "# %s\n", line)
	}
}

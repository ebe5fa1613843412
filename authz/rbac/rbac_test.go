package rbac

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dockgate/authz"
)

// matches is Kubernetes' rule matching, written out with no index.
func matches(rule Rule, a authz.Attributes) bool {
	if !slices.Contains(rule.Verbs, a.Verb) && !slices.Contains(rule.Verbs, "*") {
		return false
	}
	if a.Resource == "" {
		return slices.ContainsFunc(rule.NonResourceURLs, func(url string) bool {
			prefix, wild := strings.CutSuffix(url, "*")
			return url == a.Path || wild && strings.HasPrefix(a.Path, prefix)
		})
	}
	return slices.ContainsFunc(rule.Resources, func(resource string) bool {
		return resource == "*" || resource == a.FullResource() || a.Subresource != "" && resource == "*/"+a.Subresource
	}) && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, a.Name))
}

func allowedByScan(roles []Role, bindings []Binding, a authz.Attributes) bool {
	for _, b := range bindings {
		inScope := b.Namespace == "" || b.Namespace == a.Namespace && a.Verb != "use" && a.Resource != ""
		bound := slices.ContainsFunc(b.Subjects, func(s Ref) bool {
			return s.Kind == "User" && s.Name == a.User.Name || s.Kind == "Group" && a.User.In(s.Name)
		})
		for _, role := range roles {
			named := role.Name == b.RoleRef.Name && (b.RoleRef.Kind == "ClusterRole") == (role.Namespace == "") && (role.Namespace == "" || role.Namespace == b.Namespace)
			if inScope && bound && named && slices.ContainsFunc(role.Rules, func(rule Rule) bool { return matches(rule, a) }) {
				return true
			}
		}
	}
	return false
}

func TestIndexAgreesWithAPlainScan(t *testing.T) {
	pick := func(t *rapid.T, from ...string) string { return rapid.SampledFrom(from).Draw(t, "word") }
	some := func(t *rapid.T, least int, from ...string) []string {
		return rapid.SliceOfN(rapid.SampledFrom(from), least, 2).Draw(t, "words")
	}
	rule := rapid.Custom(func(t *rapid.T) Rule {
		verbs := some(t, 1, "get", "create", "use", "*")
		if pick(t, "url", "resource", "resource") == "url" {
			return Rule{Verbs: verbs, NonResourceURLs: some(t, 1, "/a", "/a/*", "/a*", "/b", "*")}
		}
		return Rule{Verbs: verbs, Resources: some(t, 1, "containers", "containers/logs", "containers/*", "images", "*/logs", "*"), ResourceNames: some(t, 0, "web", "db", "*")}
	})
	roleNames, namespaces := strings.Fields("a b c d e f g"), []string{"", "x", "y"}
	rapid.Check(t, func(t *rapid.T) {
		var roles []Role
		for _, name := range roleNames[1:] {
			for _, namespace := range namespaces {
				roles = append(roles, Role{Name: name, Namespace: namespace, Rules: rapid.SliceOfN(rule, 0, 1).Draw(t, "rules")})
			}
		}
		bindings := make([]Binding, rapid.IntRange(0, 60).Draw(t, "bindings"))
		for i := range bindings {
			b := Binding{Namespace: pick(t, namespaces...), RoleRef: Ref{Kind: "ClusterRole", Name: pick(t, roleNames...)}}
			if b.Namespace != "" {
				b.RoleRef.Kind = pick(t, "Role", "ClusterRole")
			}
			b.Subjects = []Ref{{Kind: pick(t, "User", "Group"), Name: pick(t, "p", "q")}}
			bindings[i] = b
		}
		z := New(roles, bindings)
		rules := rapid.SliceOfN(rule, 0, 6).Draw(t, "to compact")
		compact := Compact(rules)
		for range 40 {
			a := authz.Attributes{User: authz.User{Name: pick(t, "p", "r"), Groups: some(t, 0, "p", "q")}, Namespace: pick(t, namespaces...), Verb: pick(t, "get", "create", "use")}
			if a.Resource = pick(t, "", "containers", "images"); a.Resource == "" {
				a.Path = pick(t, "/a", "/a/b", "/ab", "/c")
			} else {
				a.Subresource, a.Name = pick(t, "", "logs"), pick(t, "", "web", "db")
			}
			if decision, _, err := z.Authorize(t.Context(), a); err != nil || decision == authz.Deny || (decision == authz.Allow) != allowedByScan(roles, bindings, a) {
				t.Fatalf("%+v: got %v, %v", a, decision, err)
			}
			if allows := func(rule Rule) bool { return matches(rule, a) }; slices.ContainsFunc(rules, allows) != slices.ContainsFunc(compact, allows) {
				t.Fatalf("%+v: %v became %v", a, rules, compact)
			}
			allowedAs := func(name string) bool { named := a; named.Name = name; return allowedByScan(roles, bindings, named) }
			a.Unresolved = true
			decision, _, err := z.Authorize(t.Context(), a)
			nameDecides := !allowedAs("other") && slices.ContainsFunc([]string{"web", "db", "*"}, allowedAs)
			if (decision == authz.Allow) != allowedAs("other") || errors.Is(err, authz.ErrUnresolved) != nameDecides || (decision == authz.Deny) != nameDecides {
				t.Fatalf("unresolved %+v: got %v, %v", a, decision, err)
			}
		}
	})
}

func TestReasonsNameTheBinding(t *testing.T) {
	z, a := crowd(20)
	if _, reason, _ := z.Authorize(t.Context(), a); reason != `RBAC: allowed by RoleBinding "b19/team" of ClusterRole "r19" to Group "dev"` {
		t.Error(reason)
	}
	z = New(nil, []Binding{{Name: "b", RoleRef: Ref{Kind: "ClusterRole", Name: "gone"}, Subjects: []Ref{{Kind: "Group", Name: "dev"}}}})
	if decision, reason, err := z.Authorize(t.Context(), a); decision != authz.NoOpinion || err != nil || !strings.Contains(reason, `"gone", which does not exist`) {
		t.Error(decision, reason, err)
	}
}

func TestAggregationIsTransitiveAndSurvivesCycles(t *testing.T) {
	selecting := func(s Selector) *Aggregation { return &Aggregation{[]Selector{s}} }
	rules := func(resource string) []Rule { return []Rule{{Verbs: []string{"get"}, Resources: []string{resource}}} }
	to := func(value string) map[string]string { return map[string]string{"to": value} }
	got := aggregate([]Role{
		{Name: "outer", Labels: to("inner"), Aggregation: selecting(Selector{MatchLabels: to("outer")}), Rules: rules("replaced")},
		{Name: "inner", Labels: to("outer"), Aggregation: selecting(Selector{MatchExpressions: []Requirement{{"to", "In", []string{"inner"}}, {"off", "DoesNotExist", nil}}})},
		{Name: "leaf", Labels: to("inner"), Rules: rules("images")},
		{Name: "off", Labels: map[string]string{"to": "inner", "off": ""}, Rules: rules("secrets")},
		{Name: "local", Namespace: "x", Labels: to("inner"), Rules: rules("volumes")},
	})
	if want := fmt.Sprint(rules("images")); fmt.Sprint(got[0]) != want || fmt.Sprint(got[1]) != want {
		t.Errorf("got %v", got[:2])
	}
}

// crowd gives one group n bindings, each of its own role, beside n bindings of other users. The
// question is allowed by the last.
func crowd(n int) (*Authorizer, authz.Attributes) {
	var roles []Role
	var bindings []Binding
	for i := range n {
		role := Role{Name: fmt.Sprint("r", i), Rules: []Rule{{Verbs: []string{"get"}, Resources: []string{"containers/logs"}, ResourceNames: []string{fmt.Sprint("c", i)}}}}
		ref := Ref{Kind: "ClusterRole", Name: role.Name}
		roles = append(roles, role)
		bindings = append(bindings,
			Binding{Name: fmt.Sprint("b", i), Namespace: "team", RoleRef: ref, Subjects: []Ref{{Kind: "Group", Name: "dev"}}},
			Binding{Name: fmt.Sprint("u", i), RoleRef: ref, Subjects: []Ref{{Kind: "User", Name: fmt.Sprint("user", i)}}})
	}
	user := authz.User{Name: "user0", Groups: []string{authz.Authenticated, "dev"}}
	return New(roles, bindings), authz.Attributes{User: user, Namespace: "team", Verb: "get", Resource: "containers", Subresource: "logs", Name: fmt.Sprint("c", n-1)}
}

func TestADecisionDoesNotAllocate(t *testing.T) {
	z, a := crowd(100)
	ctx := t.Context()
	for _, a.Name = range []string{a.Name, "refused"} {
		if allocations := testing.AllocsPerRun(100, func() { _, _, _ = z.Authorize(ctx, a) }); allocations > 0 {
			t.Errorf("%s: %v allocations", a.Name, allocations)
		}
	}
}

func BenchmarkRBACDecision(b *testing.B) {
	for _, bindings := range []int{10, 100, 1000, 10000} {
		z, allowed := crowd(bindings / 2)
		refused := allowed
		refused.Name = "other"
		for _, c := range []struct {
			want authz.Decision
			a    authz.Attributes
		}{{authz.Allow, allowed}, {authz.NoOpinion, refused}} {
			b.Run(fmt.Sprintf("%v/bindings=%d", c.want, bindings), func(b *testing.B) {
				b.ReportAllocs()
				ctx := b.Context()
				for b.Loop() {
					if decision, _, _ := z.Authorize(ctx, c.a); decision != c.want {
						b.Fatal(decision)
					}
				}
			})
		}
	}
}

package rbac

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/internal/suggest"
)

// Vocabulary is what a rule can name.
type Vocabulary struct {
	verbsOf map[string][]string // by resource, wildcards included
}

// urlVerbs are the verbs of a URL: its method in lower case.
var urlVerbs = []string{"get", "head", "post", "options", all}

// NewVocabulary takes the verbs of each resource and resource/subresource.
func NewVocabulary(resources map[string][]string) Vocabulary {
	verbsOf := map[string][]string{}
	for resource, verbs := range resources {
		spellings := []string{resource, all}
		if _, subresource, ok := strings.Cut(resource, "/"); ok {
			spellings = append(spellings, all+"/"+subresource)
		}
		for _, spelling := range spellings {
			verbsOf[spelling] = distinct(append(verbsOf[spelling], verbs...))
		}
	}
	return Vocabulary{verbsOf}
}

// CheckResource says what is wrong with a resource's name, if anything.
func (v Vocabulary) CheckResource(resource string) error {
	if v.verbsOf[resource] != nil {
		return nil
	}
	parent, subresource, _ := strings.Cut(resource, "/")
	var siblings, parents []string
	for known := range maps.Keys(v.verbsOf) {
		first, _, _ := strings.Cut(known, "/")
		parents = append(parents, first)
		if first == parent {
			siblings = append(siblings, known)
		}
	}
	switch {
	case subresource == all && siblings != nil:
		return fmt.Errorf("%q is not a wildcard; list the subresources: %s", resource, strings.Join(distinct(siblings), ", "))
	case siblings != nil:
		return suggest.Unknown("resource", resource, siblings)
	case subresource != "":
		return suggest.Unknown("resource", resource, slices.Collect(maps.Keys(v.verbsOf)))
	}
	return suggest.Unknown("resource", resource, parents)
}

func (v Vocabulary) checkVerb(verb string, onURL bool) error {
	known := v.verbsOf[all]
	if onURL {
		known = urlVerbs
	}
	switch {
	case verb == all || slices.Contains(known, verb):
		return nil
	case verb == "patch":
		return errors.New(`unknown verb "patch"; did you mean "update"?`)
	}
	for resource, verbs := range v.verbsOf {
		if resource == "containers/"+verb {
			return fmt.Errorf("unknown verb %q; that is verb %q on resource %q", verb, verbs[0], resource)
		}
	}
	return suggest.Unknown("verb", verb, known)
}

// checkApplies says so if none of the verbs is ever asked of a known resource.
func (v Vocabulary) checkApplies(verbs []string, resource string) error {
	asked := v.verbsOf[resource]
	if asked == nil || slices.ContainsFunc(verbs, func(verb string) bool { return verb == all || slices.Contains(asked, verb) }) {
		return nil
	}
	return fmt.Errorf("no request is %s on %q; its verbs are: %s", strings.Join(verbs, " or "), resource, strings.Join(asked, ", "))
}

func checkURL(url string) error {
	if url != all && (!strings.HasPrefix(url, "/") || strings.Contains(strings.TrimSuffix(url, all), all)) {
		return fmt.Errorf("%q must be a path such as /info, with * only at its end", url)
	}
	return nil
}

// Check says why no request could ever ask a, if so.
func (v Vocabulary) Check(a authz.Attributes) error {
	if a.Resource == "" {
		return errors.Join(v.checkVerb(a.Verb, true), checkURL(a.Path))
	}
	if err := errors.Join(v.checkVerb(a.Verb, false), v.CheckResource(a.FullResource())); err != nil {
		return err
	}
	return v.checkApplies([]string{a.Verb}, a.FullResource())
}

// Validate returns the role's faults, and apart from them the parts that grant nothing.
func (r *Role) Validate(v Vocabulary) (fault, idle error) {
	var found, unused authz.Faults
	for i, rule := range r.Rules {
		at := authz.Item("rules", i)
		before := len(found)
		rule.validate(v, at, &found)
		if len(found) == before {
			rule.findIdle(v, at, r.Namespace != "", &unused)
		}
		if r.Namespace != "" && len(rule.NonResourceURLs) > 0 {
			found.Addf(at+".nonResourceURLs", "URLs belong to no namespace; put this rule in a ClusterRole")
		}
	}
	switch {
	case r.Aggregation == nil:
	case r.Namespace != "":
		found.Addf("aggregationRule", "only a ClusterRole can aggregate")
	case len(r.Aggregation.Selectors) == 0:
		found.Addf("aggregationRule", "clusterRoleSelectors is missing; list at least one selector")
	default:
		for i, selector := range r.Aggregation.Selectors {
			at := authz.Item("aggregationRule.clusterRoleSelectors", i)
			if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
				found.Addf(at, "an empty selector would take in cluster-admin; give matchLabels or matchExpressions")
			}
			if err := selector.Validate(at); err != nil {
				found = append(found, err)
			}
		}
		if len(r.Rules) > 0 {
			unused.Addf("rules", "aggregationRule replaces these rules; move them to a ClusterRole that it selects")
		}
	}
	return found.Err(), unused.Err()
}

func (r Rule) validate(v Vocabulary, at string, found *authz.Faults) {
	onURL := len(r.NonResourceURLs) > 0
	switch {
	case len(r.Verbs) == 0:
		found.Addf(at, "verbs is missing; add such as verbs: [get, list]")
	case onURL && len(r.Resources)+len(r.ResourceNames) > 0:
		found.Addf(at, "a rule has either resources or nonResourceURLs; split it in two")
	case !onURL && len(r.Resources) == 0:
		found.Addf(at, "resources is missing; add such as resources: [containers]")
	}
	for i, verb := range r.Verbs {
		found.Add(authz.Item(at+".verbs", i), v.checkVerb(verb, onURL))
	}
	for i, resource := range r.Resources {
		found.Add(authz.Item(at+".resources", i), v.CheckResource(resource))
	}
	for i, url := range r.NonResourceURLs {
		found.Add(authz.Item(at+".nonResourceURLs", i), checkURL(url))
	}
	if len(r.APIGroups) > 0 && !slices.Contains(r.APIGroups, "") && !slices.Contains(r.APIGroups, all) {
		found.Addf(at+".apiGroups", `Docker's resources are in no API group; write [""] or leave apiGroups out`)
	}
	// A cut-off file, or deleting the last name, must not open the rule to every object.
	if r.ResourceNames != nil && len(r.ResourceNames) == 0 || slices.Contains(r.ResourceNames, "") {
		found.Addf(at+".resourceNames", "a name is missing; list the names, or leave resourceNames out to allow every name")
	}
}

func (r Rule) findIdle(v Vocabulary, at string, namespaced bool, unused *authz.Faults) {
	for _, resource := range distinct(r.Resources) {
		i := slices.Index(r.Resources, resource)
		unused.Add(authz.Item(at+".resources", i), v.checkApplies(r.Verbs, resource))
	}
	for i, name := range r.ResourceNames {
		if strings.Contains(name, all) {
			unused.Addf(authz.Item(at+".resourceNames", i), "* is no wildcard in a name; leave resourceNames out to allow every name")
		}
	}
	if namespaced && slices.Contains(r.Verbs, authz.Use) {
		unused.Addf(at+".verbs", "only a ClusterRoleBinding grants %q; put this rule in a ClusterRole", authz.Use)
	}
}

// Validate returns the binding's faults.
func (b *Binding) Validate() error {
	var found authz.Faults
	switch {
	case b.RoleRef == Ref{}:
		found.Addf("roleRef", "is missing; add such as roleRef: {kind: ClusterRole, name: view}")
	case b.Namespace == "" && b.RoleRef.Kind == KindRole:
		found.Addf("roleRef.kind", "a ClusterRoleBinding can name only a ClusterRole; use a RoleBinding for a Role")
	default:
		b.RoleRef.validate("roleRef", &found, KindClusterRole, KindRole)
	}
	return errors.Join(append(found, ValidateSubjects("subjects", b.Subjects))...)
}

// ValidateSubjects reports the faults of a list of users and groups as errors of field.
func ValidateSubjects(field string, subjects []Ref) error {
	var found authz.Faults
	for i, subject := range subjects {
		subject.validate(authz.Item(field, i), &found, KindUser, KindGroup)
		if subject.Name == all {
			found.Addf(authz.Item(field, i)+".name", "* is no wildcard; for everyone, name the Group %s", authz.Authenticated)
		}
	}
	return found.Err()
}

func (r Ref) validate(at string, found *authz.Faults, kinds ...string) {
	if !slices.Contains(kinds, r.Kind) {
		found.Add(at+".kind", suggest.Unknown("kind", r.Kind, kinds))
	}
	if r.Name == "" {
		found.Addf(at, "name is missing")
	}
	if group := "rbac.authorization.k8s.io"; r.APIGroup != "" && r.APIGroup != group {
		found.Addf(at+".apiGroup", "must be %s, or left out", group)
	}
}

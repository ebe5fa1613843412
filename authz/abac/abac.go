// Package abac is Kubernetes' attribute-based authorizer: a list of policies, of which any
// may allow. As it cannot tell one name or subresource from another, it never answers for
// privileges, and its read-only policies cover only what the caller says is harmless.
package abac

import (
	"context"
	"iter"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/engine"
)

const all = "*"

// Policy is one line of the file. A field that is not set matches only an empty value.
type Policy struct {
	User            string `yaml:"user"`
	Group           string `yaml:"group"`
	Readonly        bool   `yaml:"readonly"`
	APIGroup        string `yaml:"apiGroup"`
	Namespace       string `yaml:"namespace"`
	Resource        string `yaml:"resource"`
	NonResourcePath string `yaml:"nonResourcePath"`

	// Source says where the policy is written.
	Source string `yaml:"-"`
}

// Validate returns the policy's faults.
func (p *Policy) Validate(vocabulary rbac.Vocabulary) error {
	var faults authz.Faults
	if p.User == "" && p.Group == "" {
		faults.Addf("user", `is missing; name a user, a group or both, or "*" for everyone`)
	}
	if p.APIGroup != "" && p.APIGroup != all {
		faults.Addf("apiGroup", "no resource is in an API group; leave it out")
	}
	switch {
	case p.Resource == "" && p.NonResourcePath == "":
		faults.Addf("resource", "is missing; name a resource or a nonResourcePath")
	case slices.Contains(engine.Usable, p.Resource):
		faults.Addf("resource", "ABAC never grants %s; use a ClusterRoleBinding", p.Resource)
	case strings.Contains(p.Resource, "/"):
		faults.Addf("resource", "a resource covers all its subresources here; to grant only one, use a role")
	case p.Resource != "" && len(spellings(p.Resource)) == 0:
		faults.Add("resource", vocabulary.CheckResource(p.Resource))
	}
	if p.NonResourcePath != "" {
		faults.Add("nonResourcePath", vocabulary.Check(authz.Attributes{Verb: "get", Path: p.NonResourcePath}))
	}
	return faults.Err()
}

// spellings lists the resources and subresources that a policy's resource covers.
func spellings(resource string) (covered []string) {
	for full := range vocabulary {
		if parent, _, _ := strings.Cut(full, "/"); (resource == all || resource == parent) && !slices.Contains(engine.Usable, full) {
			covered = append(covered, full)
		}
	}
	slices.Sort(covered)
	return covered
}

var vocabulary = engine.Vocabulary()

// Authorizer answers from a fixed list of policies.
type Authorizer struct {
	bySubject map[rbac.Ref][]entry
	subjects  []authz.User
	readable  []rbac.Rule
	reads     func(rbac.Rule) bool
}

type entry struct {
	Policy
	reason string
}

// New indexes valid policies. Read-only ones allow no more than the readable rules do.
func New(policies []Policy, readable []rbac.Rule) *Authorizer {
	z := &Authorizer{bySubject: map[rbac.Ref][]entry{}, readable: readable, reads: rbac.Coverage(readable)}
	for _, p := range policies {
		// In Kubernetes a * in either field overrides the other. Here the other still counts.
		if p.Group == all || p.Group == "" && p.User == all {
			p.Group = authz.Authenticated
		}
		key := rbac.Ref{Kind: rbac.KindUser, Name: p.User}
		subject := authz.User{Name: p.User}
		if p.User == "" || p.User == all {
			key = rbac.Ref{Kind: rbac.KindGroup, Name: p.Group}
			subject.Name = ""
		}
		if p.Group != "" {
			subject.Groups = []string{p.Group}
		}
		z.bySubject[key] = append(z.bySubject[key], entry{p, "ABAC: allowed by " + p.Source})
		z.subjects = append(z.subjects, subject)
	}
	return z
}

// policiesOf yields the policies whose subject is user.
func (z *Authorizer) policiesOf(user authz.User) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		key := rbac.Ref{Kind: rbac.KindUser, Name: user.Name}
		for next := 0; ; next++ {
			entries := z.bySubject[key]
			for i := range entries {
				if e := &entries[i]; (e.Group == "" || user.In(e.Group)) && !yield(e) {
					return
				}
			}
			if next == len(user.Groups) {
				return
			}
			key = rbac.Ref{Kind: rbac.KindGroup, Name: user.Groups[next]}
		}
	}
}

func (p *Policy) covers(a authz.Attributes) bool {
	if a.Resource == "" {
		prefix, wild := strings.CutSuffix(p.NonResourcePath, all)
		return p.NonResourcePath != "" && (prefix == a.Path || wild && strings.HasPrefix(a.Path, prefix))
	}
	return a.Verb != authz.Use && (p.Namespace == all || p.Namespace == a.Namespace) && (p.Resource == all || p.Resource == a.Resource)
}

// Authorize implements [authz.Authorizer]. It allows or abstains, whatever the object's name.
func (z *Authorizer) Authorize(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
	a.Name = ""
	for e := range z.policiesOf(a.User) {
		if e.covers(a) && (!e.Readonly || z.reads(rbac.RuleFor(a))) {
			return authz.Allow, e.reason, nil
		}
	}
	return authz.NoOpinion, "", nil
}

// Subjects lists whom the policies name, in any namespace.
func (z *Authorizer) Subjects(string) []authz.User { return z.subjects }

// Rules yields what user may do in a namespace, or host-wide, each with its source.
func (z *Authorizer) Rules(user authz.User, namespace string) iter.Seq2[rbac.Rule, string] {
	return func(yield func(rbac.Rule, string) bool) {
		for e := range z.policiesOf(user) {
			for _, rule := range z.candidates(e) {
				for a := range rule.Questions() {
					a.Namespace = namespace
					if a.Name == "" && e.covers(a) && !yield(rbac.RuleFor(a), e.Source) {
						return
					}
				}
			}
		}
	}
}

func (z *Authorizer) candidates(e *entry) []rbac.Rule {
	if e.Readonly {
		return z.readable
	}
	return []rbac.Rule{{Verbs: []string{all}, Resources: spellings(e.Resource), NonResourceURLs: strings.Fields(e.NonResourcePath)}}
}

// Package rbac is Kubernetes' role-based authorizer. Rules only add, so it allows or abstains.
// Policy is indexed by subject, and the cost of a decision does not depend on its size.
package rbac

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"dockgate/authz"
)

// Kinds of subject, role and binding.
const (
	KindUser               = "User"
	KindGroup              = "Group"
	KindRole               = "Role"
	KindClusterRole        = "ClusterRole"
	KindRoleBinding        = "RoleBinding"
	KindClusterRoleBinding = "ClusterRoleBinding"
)

// Personal as the Namespace of a binding stands for each subject's own [authz.PersonalNamespace].
// A NamespaceTemplate makes such a binding.
const Personal = "(personal)"

// Role is a Role, or with no Namespace a ClusterRole.
type Role struct {
	Name, Namespace string            `yaml:"-"`
	Labels          map[string]string `yaml:"-"`
	Aggregation     *Aggregation      `yaml:"aggregationRule,omitempty"`
	Rules           []Rule            `yaml:"rules,omitempty"`
}

// Binding is a RoleBinding, or with no Namespace a ClusterRoleBinding.
type Binding struct {
	Name, Namespace string `yaml:"-"`
	RoleRef         Ref    `yaml:"roleRef,flow"`
	Subjects        []Ref  `yaml:"subjects,flow"`
}

// Ref names a role or a subject.
type Ref struct {
	Kind     string `yaml:"kind" json:"kind"`
	Name     string `yaml:"name" json:"name"`
	APIGroup string `yaml:"apiGroup,omitempty" json:"-"`
}

func (r Ref) String() string { return r.Kind + " " + strconv.Quote(r.Name) }

// Is reports whether both name the same thing.
func (r Ref) Is(other Ref) bool { return r.Kind == other.Kind && r.Name == other.Name }

func (b *Binding) String() string {
	switch b.Namespace {
	case "":
		return KindClusterRoleBinding + " " + strconv.Quote(b.Name)
	case Personal:
		return "NamespaceTemplate " + strconv.Quote(b.Name)
	}
	return KindRoleBinding + " " + strconv.Quote(b.Name+"/"+b.Namespace)
}

// scoped identifies a subject or a role within a namespace, or outside any.
type scoped struct{ namespace, kind, name string }

func (b *Binding) role() scoped {
	if b.RoleRef.Kind == KindClusterRole {
		return scoped{"", KindClusterRole, b.RoleRef.Name}
	}
	return scoped{b.Namespace, KindRole, b.RoleRef.Name}
}

// compiled is a role with its aggregated rules.
type compiled struct {
	rules []Rule
	table *table
}

// grant is a role as one binding gives it to one subject.
type grant struct {
	role    *compiled
	binding *Binding
	reason  string
}

// holder is everything that one subject holds in one scope.
type holder struct {
	grants   []grant // one for each distinct role, largest first
	merged   *table  // the rules of the grants past sharedTables
	dangling string  // describes a binding whose role does not exist
}

// sharedTables is how many of a subject's roles are searched one by one. Sharing the large
// roles' tables keeps the index small, and merging the rest keeps the search short.
const sharedTables = 3

// Authorizer answers from a fixed set of roles and bindings.
type Authorizer struct {
	roles   map[scoped]*compiled
	holders map[scoped]*holder
	// hasPersonal says that some binding is for [Personal] namespaces.
	hasPersonal bool
}

// New indexes roles and bindings. A binding to a missing role grants nothing.
func New(roles []Role, bindings []Binding) *Authorizer {
	z := &Authorizer{roles: make(map[scoped]*compiled, len(roles)), holders: make(map[scoped]*holder, len(bindings))}
	for i, rules := range aggregate(roles) {
		role := &compiled{rules, &table{}}
		role.table.add(rules, 0)
		kind := KindRole
		if roles[i].Namespace == "" {
			kind = KindClusterRole
		}
		z.roles[scoped{roles[i].Namespace, kind, roles[i].Name}] = role
	}
	type holding struct {
		*holder
		*compiled
	}
	held := make(map[holding]bool, len(bindings))
	for i := range bindings {
		b := &bindings[i]
		role := z.roles[b.role()]
		z.hasPersonal = z.hasPersonal || b.Namespace == Personal
		for _, subject := range b.Subjects {
			key := scoped{b.Namespace, subject.Kind, subject.Name}
			h := z.holders[key]
			if h == nil {
				h = &holder{}
				z.holders[key] = h
			}
			if role == nil {
				h.dangling = fmt.Sprintf("RBAC: %s names %s, which does not exist", b, b.RoleRef)
			} else if !held[holding{h, role}] {
				held[holding{h, role}] = true
				reason := "RBAC: allowed by " + b.String() + " of " + b.RoleRef.String() + " to " + subject.String()
				h.grants = append(h.grants, grant{role, b, reason})
			}
		}
	}
	for _, h := range z.holders {
		h.merge()
	}
	return z
}

func (h *holder) merge() {
	if len(h.grants) <= sharedTables {
		return
	}
	slices.SortStableFunc(h.grants, func(a, b grant) int { return cmp.Compare(b.role.table.size, a.role.table.size) })
	h.merged = &table{}
	for i := sharedTables; i < len(h.grants); i++ {
		h.merged.add(h.grants[i].role.rules, i)
	}
}

// find returns the grant that allows a, and whether the object's real name could decide.
func (h *holder) find(a *authz.Attributes) (found *grant, byName bool) {
	for i := range min(len(h.grants), sharedTables) {
		origin, named := h.grants[i].role.table.find(a)
		if origin != none {
			return &h.grants[i], false
		}
		byName = byName || named
	}
	if h.merged == nil {
		return nil, byName
	}
	origin, named := h.merged.find(a)
	if origin != none {
		return &h.grants[origin], false
	}
	return nil, byName || named
}

// scope is the namespace whose RoleBindings may answer a. None may for privileges and URLs.
func scope(a *authz.Attributes) string {
	if !a.Namespaced() {
		return ""
	}
	return a.Namespace
}

// holdings visits what user holds everywhere, then in namespace, until visit returns false.
func (z *Authorizer) holdings(user authz.User, namespace string, visit func(*holder) bool) {
	for _, within := range [...]string{"", namespace, Personal} {
		if within == Personal && (!z.hasPersonal || namespace != authz.PersonalNamespace(user.Name)) {
			return
		}
		if h := z.holders[scoped{within, KindUser, user.Name}]; h != nil && !visit(h) {
			return
		}
		for _, group := range user.Groups {
			if h := z.holders[scoped{within, KindGroup, group}]; h != nil && !visit(h) {
				return
			}
		}
		if namespace == "" {
			return
		}
	}
}

// Authorize implements [authz.Authorizer]. It returns [authz.ErrUnresolved] only if no rule
// allows every name and some rule allows particular names.
func (z *Authorizer) Authorize(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
	var found *grant
	var byName bool
	var dangling string
	z.holdings(a.User, scope(&a), func(h *holder) bool {
		var named bool
		found, named = h.find(&a)
		byName = byName || named
		dangling = cmp.Or(dangling, h.dangling)
		return found == nil
	})
	switch {
	case found != nil:
		return authz.Allow, found.reason, nil
	case byName:
		return authz.Deny, "", authz.ErrUnresolved
	}
	return authz.NoOpinion, dangling, nil
}

// RoleRules returns the rules, aggregated ones included, of the role that b names.
func (z *Authorizer) RoleRules(b *Binding) (rules []Rule, exists bool) {
	if role := z.roles[b.role()]; role != nil {
		return role.rules, true
	}
	return nil, false
}

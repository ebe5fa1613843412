package cel

import (
	"fmt"
	"maps"
	"slices"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/suggest"
)

// BindingSpec is the spec of a ValidatingAdmissionPolicyBinding.
type BindingSpec struct {
	PolicyName        string    `yaml:"policyName"`
	ValidationActions []string  `yaml:"validationActions"`
	MatchResources    Match     `yaml:"matchResources"`
	ParamRef          *ParamRef `yaml:"paramRef"`
}

// ParamRef selects parameters. With no Namespace, it finds those that have none and those of
// the request's namespace.
type ParamRef struct {
	Name                    string         `yaml:"name"`
	Selector                *rbac.Selector `yaml:"selector"`
	Namespace               string         `yaml:"namespace"`
	ParameterNotFoundAction string         `yaml:"parameterNotFoundAction"`
}

// Params is a ConfigMap: the variable "params".
type Params struct {
	Metadata Metadata          `json:"metadata"`
	Data     map[string]string `json:"data"`
}

// Metadata is what expressions see of a document's metadata.
type Metadata struct {
	Name      string            `json:"name"`
	Namespace string            `json:"namespace"`
	Labels    map[string]string `json:"labels"`
}

// The actions that a binding can take on a request that its policy does not admit.
const (
	deny  = "Deny"
	warn  = "Warn"
	audit = "Audit"
)

type binding struct {
	*Policy
	name     string
	actions  []string
	narrow   *matcher
	paramRef *ParamRef
	params   []*Params
}

// Set is the policies in force. The zero value admits everything. Once built, it is safe for
// concurrent use.
type Set struct {
	byRoute    map[*engine.Route][]*binding
	namespaces map[string]map[string]string
}

// AddNamespace gives the labels of a namespace, for selectors.
func (s *Set) AddNamespace(name string, labels map[string]string) {
	if s.namespaces == nil {
		s.namespaces = map[string]map[string]string{}
	}
	s.namespaces[name] = map[string]string{}
	maps.Copy(s.namespaces[name], labels)
	s.namespaces[name]["kubernetes.io/metadata.name"] = name
}

// Bind puts a policy in force, with its choice of params. Its errors are of type
// [authz.FieldError], with fields below the spec.
func (s *Set) Bind(name string, spec BindingSpec, policy *Policy, params []*Params) error {
	var found authz.Faults
	b := &binding{Policy: policy, name: name, actions: spec.ValidationActions, paramRef: spec.ParamRef}
	b.narrow = spec.MatchResources.compile("matchResources", &found)
	for i, action := range b.actions {
		found.Add(authz.Item("validationActions", i), suggest.OneOf("action", action, deny, warn, audit))
	}
	if len(b.actions) == 0 || b.takes(deny) && b.takes(warn) {
		found.Addf("validationActions", "must be [Deny], [Warn] or [Audit], or Audit with one of the others")
	}
	if b.paramRef != nil {
		b.selectParams(params, &found)
	} else if policy.takesParams {
		found.Addf("paramRef", "is missing; the policy %q takes parameters", policy.name)
	}
	routes := slices.DeleteFunc(slices.Clone(engine.Routes), func(r *engine.Route) bool {
		return !policy.match.covers(r) || !b.narrow.covers(r)
	})
	if len(found) == 0 && len(routes) == 0 {
		found.Addf("matchResources", "leaves none of the calls that the policy %q matches", policy.name)
	}
	if len(found) > 0 {
		return found.Err()
	}
	if s.byRoute == nil {
		s.byRoute = map[*engine.Route][]*binding{}
	}
	for _, route := range routes {
		s.byRoute[route] = append(s.byRoute[route], b)
	}
	return nil
}

func (b *binding) takes(action string) bool { return slices.Contains(b.actions, action) }

func (b *binding) selectParams(all []*Params, found *authz.Faults) {
	ref := b.paramRef
	before := len(*found)
	switch {
	case !b.takesParams:
		found.Addf("paramRef", "the policy %q has no paramKind", b.Policy.name)
	case (ref.Name == "") == (ref.Selector == nil):
		found.Addf("paramRef", "needs a name or a selector, not both")
	case ref.Selector != nil:
		found.Add("paramRef", ref.Selector.Validate("selector"))
	}
	if ref.ParameterNotFoundAction != "" {
		found.Add("paramRef.parameterNotFoundAction", suggest.OneOf("action", ref.ParameterNotFoundAction, "Allow", deny))
	}
	var names []string
	for _, p := range all {
		if ref.Namespace != "" && p.Metadata.Namespace != ref.Namespace {
			continue
		}
		names = append(names, p.Metadata.Name)
		if p.Metadata.Name == ref.Name || ref.Selector != nil && ref.Selector.Matches(p.Metadata.Labels) {
			b.params = append(b.params, p)
		}
	}
	if b.params == nil && ref.ParameterNotFoundAction != "Allow" && len(*found) == before {
		found.Addf("paramRef", "no file defines such a %s%s", KindParams, suggest.Hint(ref.Name, names))
	}
}

// paramsFor returns each of the params that a request in the namespace must pass with.
func (b *binding) paramsFor(namespace string) (selected []*Params, _ error) {
	if b.paramRef == nil {
		return noParams, nil
	}
	for _, p := range b.params {
		if b.paramRef.Namespace != "" || p.Metadata.Namespace == "" || p.Metadata.Namespace == namespace {
			selected = append(selected, p)
		}
	}
	if selected == nil && b.paramRef.ParameterNotFoundAction != "Allow" {
		return nil, fmt.Errorf("no %s holds the parameters for this request; an administrator can add one", KindParams)
	}
	return selected, nil
}

var noParams = []*Params{nil}

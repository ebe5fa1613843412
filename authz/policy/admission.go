package policy

import (
	"errors"
	"maps"
	"slices"

	"dockgate/authz/cel"
	"dockgate/internal/suggest"
)

const kindAdmissionPolicy = "ValidatingAdmissionPolicy"

func (l *loader) compileAdmissionPolicies() {
	var params []*cel.Params
	for _, d := range l.take(cel.KindParams) {
		var body struct {
			Data      map[string]string
			Immutable bool
		}
		if d.Decode(&body) && d.named(d.Namespace != "") {
			params = append(params, &cel.Params{
				Metadata: cel.Metadata{Name: d.Name, Namespace: d.Namespace, Labels: d.Labels},
				Data:     body.Data,
			})
		}
		d.At("metadata.namespace").Warn(l.snapshot.CheckNamespace(d.Namespace))
	}
	documents := l.take(kindAdmissionPolicy)
	policies := map[string]*cel.Policy{} // nil for one with a mistake
	for _, d := range documents {
		var body struct{ Spec cel.PolicySpec }
		policies[d.Name] = nil
		if d.Decode(&body) && d.named(false) {
			var err error
			policies[d.Name], err = cel.Compile(d.Name, body.Spec)
			d.At("spec").Fail(err)
		}
	}
	bound := l.bindPolicies(policies, params)
	for _, d := range documents {
		if !bound[d.Name] {
			d.Warn(errUnbound)
		}
	}
	if len(bound) > 0 {
		for name, namespace := range l.snapshot.byName {
			l.snapshot.AdmissionPolicies.AddNamespace(name, namespace.Labels)
		}
	}
}

var errUnbound = errors.New("no " + kindAdmissionPolicy + "Binding names this policy, so it is not enforced")

func (l *loader) bindPolicies(policies map[string]*cel.Policy, params []*cel.Params) (bound map[string]bool) {
	bound = map[string]bool{}
	for _, d := range l.take(kindAdmissionPolicy + "Binding") {
		var body struct{ Spec cel.BindingSpec }
		if !d.Decode(&body) || !d.named(false) {
			continue
		}
		name := body.Spec.PolicyName
		bound[name] = true
		if policy, defined := policies[name]; !defined {
			d.At("spec.policyName").Fail(suggest.Unknown(kindAdmissionPolicy, name, slices.Collect(maps.Keys(policies))))
		} else if policy != nil {
			d.At("spec").Fail(l.snapshot.AdmissionPolicies.Bind(d.Name, body.Spec, policy, params))
		}
	}
	return bound
}

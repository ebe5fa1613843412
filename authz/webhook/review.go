package webhook

import (
	"encoding/json"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
)

// review is Kubernetes' SubjectAccessReview. The API server sends the empty Metadata and Status
// too, and many webhooks answer by filling that status in.
type review struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   struct{} `json:"metadata"`
	Spec       *spec    `json:"spec"`
	Status     status   `json:"status"`
}

// spec is the question. Match conditions see it as "request". Here and below, the fields that
// are always empty let conditions that were written for Kubernetes compile.
type spec struct {
	User                  string                 `json:"user"`
	Groups                []string               `json:"groups,omitempty"`
	UID                   string                 `json:"uid,omitempty"`
	Extra                 map[string][]string    `json:"extra,omitempty"`
	ResourceAttributes    *resourceAttributes    `json:"resourceAttributes,omitempty"`
	NonResourceAttributes *nonResourceAttributes `json:"nonResourceAttributes,omitempty"`
}

type resourceAttributes struct {
	Namespace   string                  `json:"namespace,omitempty"`
	Verb        string                  `json:"verb"`
	Group       string                  `json:"group,omitempty"`
	Version     string                  `json:"version,omitempty"`
	Resource    string                  `json:"resource"`
	Subresource string                  `json:"subresource,omitempty"`
	Name        expression.Lazy[string] `json:"name,omitzero"`
}

type nonResourceAttributes struct {
	Path string `json:"path"`
	Verb string `json:"verb"`
}

// status is the answer.
type status struct {
	Allowed bool   `json:"allowed"`
	Denied  bool   `json:"denied,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

// statusOf returns nil for a reply without a clear status. Keys count only in lower case, as in
// Kubernetes. A known one in another case is neither obeyed nor ignored.
func statusOf(reply []byte) *status {
	var parts, fields map[string]json.RawMessage
	if json.Unmarshal(reply, &parts) != nil || json.Unmarshal(parts["status"], &fields) != nil || fields == nil {
		return nil
	}
	for key := range fields {
		differsInCase := func(known string) bool { return key != known && strings.EqualFold(key, known) }
		if differsInCase("allowed") || differsInCase("denied") {
			return nil
		}
	}
	var s status
	if json.Unmarshal(parts["status"], &s) != nil {
		return nil
	}
	return &s
}

// specOf gives a name that is unresolved no value, so that no condition can be settled by it.
func specOf(a authz.Attributes) *spec {
	s := &spec{User: a.User.Name, Groups: a.User.Groups}
	if a.Resource == "" {
		s.NonResourceAttributes = &nonResourceAttributes{a.Path, a.Verb}
		return s
	}
	s.ResourceAttributes = &resourceAttributes{Namespace: a.Namespace, Verb: a.Verb, Resource: a.Resource, Subresource: a.Subresource}
	if name := a.Name; a.Unresolved {
		s.ResourceAttributes.Name = func() (string, error) { return "", authz.ErrUnresolved }
	} else if name != "" {
		s.ResourceAttributes.Name = func() (string, error) { return name, nil }
	}
	return s
}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return expression.NewEnv(cel.Variable("request", expression.TypeFor[spec]()))
})

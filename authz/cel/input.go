package cel

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"cel.dev/cel-go/common/types/ref"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/volume"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/engine"
)

// inspected is the type of each kind's inspect reply.
var inspected = map[engine.Kind]reflect.Type{
	engine.Container: reflect.TypeFor[container.InspectResponse](),
	engine.Exec:      reflect.TypeFor[container.InspectResponse](),
	engine.Image:     reflect.TypeFor[image.InspectResponse](),
	engine.Volume:    reflect.TypeFor[volume.Volume](),
	engine.Network:   reflect.TypeFor[network.Inspect](),
	engine.Service:   reflect.TypeFor[swarm.Service](),
	engine.Task:      reflect.TypeFor[swarm.Task](),
	engine.Node:      reflect.TypeFor[swarm.Node](),
	engine.Secret:    reflect.TypeFor[secret](),
	engine.Config:    reflect.TypeFor[swarm.Config](),
	engine.Plugin:    reflect.TypeFor[types.Plugin](),
}

type secret struct {
	swarm.Secret
	Spec engine.SecretSpec
}

// listBody is a body that is a JSON array.
type listBody struct{ Items any }

// request is the variable "request".
type request struct {
	Operation   string                  `json:"operation"`
	Resource    string                  `json:"resource"`
	SubResource string                  `json:"subResource"`
	Verb        string                  `json:"verb"`
	Name        expression.Lazy[string] `json:"name"`
	Namespace   string                  `json:"namespace"`
	UserInfo    userInfo                `json:"userInfo"`
	Method      string                  `json:"method"`
	Path        string                  `json:"path"`
	Query       expression.Lazy[*query] `json:"query"`
}

type userInfo struct {
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

// named is the variable "named": the existing objects that the request names, wherever it does.
type named struct {
	Containers expression.Lazy[[]*container.InspectResponse] `json:"containers"`
	Images     expression.Lazy[[]*image.InspectResponse]     `json:"images"`
	Volumes    expression.Lazy[[]*volume.Volume]             `json:"volumes"`
	Networks   expression.Lazy[[]*network.Inspect]           `json:"networks"`
}

// input is one request as all policies see it. Each part is made when first needed.
type input struct {
	*authz.Call
	ctx             context.Context
	namespaceLabels map[string]string

	parameters *query
	decoded    map[*engine.Ref]any
	values     map[string]ref.Val
}

// variable returns one of those that are the same for every policy, or nil.
func (in *input) variable(name string) ref.Val {
	if value := in.values[name]; value != nil {
		return value
	}
	var value any
	switch name {
	case "object":
		value = expression.Lazy[any](in.object)
	case "oldObject":
		value = expression.Lazy[any](in.oldObject)
	case "request":
		value = &request{
			Operation: operations[in.Route.Verb], Resource: in.Route.Resource, SubResource: subresource(in.Route), Verb: in.Route.Verb,
			Name: in.name, Namespace: in.Namespace, UserInfo: userInfo{in.User.Name, in.User.Groups},
			Method: in.Route.Method, Path: in.Path, Query: func() (*query, error) { return in.query(), nil },
		}
	case "named":
		value = &named{all[container.InspectResponse](in), all[image.InspectResponse](in), all[volume.Volume](in), all[network.Inspect](in)}
	case "authorizer":
		value = authorizer{in}
	case "authorizer.requestResource":
		value = question{in: in, about: authz.Attributes{Resource: in.Route.Resource, Subresource: in.Route.Subresource}, ownName: true}
	default:
		return nil
	}
	in.values[name] = expression.Value(value)
	return in.values[name]
}

func (in *input) query() *query {
	if in.parameters == nil {
		in.parameters = queryOf(in.Request)
	}
	return in.parameters
}

func objectType(route *engine.Route) reflect.Type {
	switch {
	case route.Body == nil:
		return reflect.TypeFor[query]()
	case route.Body.Kind() == reflect.Slice:
		return reflect.TypeFor[listBody]()
	}
	return route.Body
}

// object is a value of the route's objectType.
func (in *input) object() (any, error) {
	switch {
	case in.Route.Body == nil:
		return in.query(), nil
	case in.Route.Body.Kind() == reflect.Slice:
		return &listBody{in.Body}, nil
	case routeFacts[in.Route].rollsBack && in.Query.Get("rollback") == "previous":
		// The daemon ignores the body and goes back to the spec before this one.
		old, err := in.oldObject()
		if service, ok := old.(*swarm.Service); !ok || service.PreviousSpec == nil {
			return in.Body, err
		}
		return old.(*swarm.Service).PreviousSpec, nil
	}
	return in.Body, nil
}

func exists(field engine.RequestField) bool {
	return field.Intent == engine.Existing || field.Intent == engine.Implicit
}
func isTarget(field engine.RequestField) bool { return field.Main && exists(field) }

// oldObject is nil for a request that acts on no existing object.
func (in *input) oldObject() (any, error) {
	targets := 0
	for _, r := range in.Refs {
		if isTarget(*r.RequestField) {
			targets++
		}
	}
	switch targets {
	case 0:
		return nil, nil
	case 1:
		return in.inspect(in.Target())
	}
	return nil, fmt.Errorf("the request acts on %d objects, so there is no one oldObject", targets)
}

// inspect is nil for a volume that the request would create.
func (in *input) inspect(r *engine.Ref) (any, error) {
	if description, known := in.decoded[r]; known {
		return description, nil
	}
	data, err := in.Objects.Describe(in.ctx, r)
	if err != nil {
		return nil, engine.AsError(err)
	}
	if data == nil {
		return nil, r.Missing
	}
	if r.Kind == engine.Image && !r.Main && in.Route.Body != nil {
		in.Objects.Pin(r) // or the caller could move the tag before the daemon makes the container
	}
	description := reflect.New(inspected[r.Kind]).Interface()
	if err := json.Unmarshal(data, description); err != nil {
		return nil, engine.AsError(fmt.Errorf("reading %s %q: %w", r.Kind, r.Typed, err))
	}
	if in.decoded == nil {
		in.decoded = map[*engine.Ref]any{}
	}
	in.decoded[r] = description
	return description, nil
}

func all[T any](in *input) expression.Lazy[[]*T] {
	return func() (descriptions []*T, _ error) {
		for _, r := range in.Refs {
			if inspected[r.Kind] != reflect.TypeFor[T]() || !exists(*r.RequestField) {
				continue
			}
			if description, err := in.inspect(r); err != nil {
				return nil, err
			} else if description != nil {
				descriptions = append(descriptions, description.(*T))
			}
		}
		return descriptions, nil
	}
}

// subject reports whether r is what the request acts on, or the name of what it creates.
func (in *input) subject(r *engine.Ref) bool {
	return r.Main || r.Intent == engine.New && in.Route.Creates()
}

// names are the real names of the request's subjects, however it addressed them.
func (in *input) names() (names []string, _ error) {
	for _, r := range in.Refs {
		if !in.subject(r) {
			continue
		}
		if r.Names == nil {
			if _, err := in.Objects.Lookup(in.ctx, r); err != nil {
				return nil, engine.AsError(err)
			}
		}
		names = append(names, r.Names...)
	}
	if name, ok := fieldOf[string](in.Body, "Name"); names == nil && ok {
		names = []string{name} // a Swarm object that is being created
	}
	return names, nil
}

func (in *input) name() (string, error) {
	names, err := in.names()
	if len(names) == 0 {
		return "", err
	}
	return names[0], nil
}

// attributes says what the request is, with no look-up.
func (in *input) attributes() authz.Attributes {
	a := authz.Attributes{
		User:        in.User,
		Namespace:   in.Namespace,
		Verb:        in.Route.Verb,
		Resource:    in.Route.Resource,
		Subresource: in.Route.Subresource,
	}
	if i := slices.IndexFunc(in.Refs, in.subject); i >= 0 {
		a.Name = in.Refs[i].Name()
	}
	return a
}

// labelsOf finds the labels of a body or an inspect reply, if it is of a kind that has them.
func labelsOf(object any) (labels map[string]string, labelled bool) {
	for _, path := range [][]string{{"Spec", "Labels"}, {"Config", "Labels"}, {"Labels"}} {
		labels, labelled = fieldOf[map[string]string](object, path...)
		if labelled {
			break
		}
	}
	return labels, labelled
}

func fieldOf[T any](object any, path ...string) (value T, found bool) {
	v := reflect.ValueOf(object)
	for _, name := range path {
		v = reflect.Indirect(v)
		if v.Kind() != reflect.Struct {
			return value, false
		}
		v = v.FieldByName(name)
	}
	if !v.IsValid() {
		return value, false
	}
	return reflect.TypeAssert[T](v)
}

package cel

import (
	"fmt"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/distribution/reference"
	"github.com/docker/go-units"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/engine"
)

// library declares what is the same for every policy.
var library = sync.OnceValues(func() (*cel.Env, error) {
	return expression.NewEnv(cel.Lib(functions{}),
		cel.Variable("request", expression.TypeFor[request]()),
		cel.Variable("named", expression.TypeFor[named]()),
		cel.Variable("authorizer", expression.TypeFor[authorizer]()),
		cel.Variable("authorizer.requestResource", expression.TypeFor[question]()),
	)
})

// The values on the way from "authorizer" to an answer, as in Kubernetes. They show no fields.
type (
	authorizer struct{ in *input }
	question   struct {
		about   authz.Attributes
		in      *input
		ownName bool // the name is the request's
	}
	answer struct{ inner authz.Answer }
)

type functions struct{}

func (functions) CompileOptions() []cel.EnvOption {
	return []cel.EnvOption{
		function("image", parseImage),
		function("byteSize", byteSize),

		method("group", func(a authorizer, _ string) (authorizer, error) { return a, nil }),
		method("resource", func(a authorizer, resource string) (q question, _ error) {
			q.in = a.in
			q.about.Resource, q.about.Subresource, _ = strings.Cut(resource, "/")
			return q, nil
		}),
		method("path", func(a authorizer, path string) (question, error) {
			return question{in: a.in, about: authz.Attributes{Path: path}}, nil
		}),
		method("subresource", func(q question, subresource string) (question, error) {
			q.about.Subresource = subresource
			return q, nil
		}),
		method("name", func(q question, name string) (question, error) {
			q.about.Name = name
			q.ownName = false
			return q, nil
		}),
		method("check", question.ask),
		getter("allowed", func(a answer) bool { return a.inner.Allowed() }),
		getter("errored", func(a answer) bool { return a.inner.Err != nil }),
		getter("reason", func(a answer) string { return a.inner.Reason }),
	}
}

// ProgramOptions prices the functions. As in Kubernetes, an expression can afford two checks.
func (functions) ProgramOptions() []cel.ProgramOption {
	price := func(overload string, price uint64) cost.TrackerOption {
		return cost.OverloadTracker(overload, func([]ref.Val, ref.Val) *uint64 { return &price })
	}
	return []cel.ProgramOption{cel.CostTrackerOptions(price("dockgate_check", 350_000), price("dockgate_image", 100))}
}

func (q question) ask(verb string) (_ answer, err error) {
	q.about.Verb = verb
	if q.ownName {
		q.about.Name, err = q.in.name()
		if err != nil {
			return answer{}, err
		}
	}
	return answer{q.in.Ask(q.in.ctx, q.about)}, nil
}

func result[T any](value T, err error) ref.Val {
	if err != nil {
		return types.WrapErr(err)
	}
	return expression.Value(value)
}

func function[Out any](name string, f func(string) (Out, error)) cel.EnvOption {
	return cel.Function(name, cel.Overload("dockgate_"+name, []*cel.Type{cel.StringType}, expression.TypeFor[Out](),
		cel.UnaryBinding(func(text ref.Val) ref.Val { return result(f(string(text.(types.String)))) })))
}

func method[In, Out any](name string, f func(In, string) (Out, error)) cel.EnvOption {
	return cel.Function(name,
		cel.MemberOverload("dockgate_"+name, []*cel.Type{expression.TypeFor[In](), cel.StringType}, expression.TypeFor[Out](),
			cel.BinaryBinding(func(in, text ref.Val) ref.Val { return result(f(in.Value().(In), string(text.(types.String)))) })))
}

func getter[In, Out any](name string, f func(In) Out) cel.EnvOption {
	return cel.Function(name, cel.MemberOverload("dockgate_"+name, []*cel.Type{expression.TypeFor[In]()}, expression.TypeFor[Out](),
		cel.UnaryBinding(func(in ref.Val) ref.Val { return expression.Value(f(in.Value().(In))) })))
}

// imageReference is an image's name in full.
type imageReference struct {
	Name       string `json:"name"` // registry/repository
	Registry   string `json:"registry"`
	Repository string `json:"repository"`
	Tag        string `json:"tag"`
	Digest     string `json:"digest"`
}

// parseImage gives no parts for text that the daemon could take for an ID, as that may be any image.
func parseImage(text string) (parts imageReference, _ error) {
	if engine.MayBeID(strings.TrimPrefix(text, "sha256:")) {
		return parts, nil
	}
	if len(text) > engine.MaxName {
		return parts, fmt.Errorf("%.80q is too long for an image name", text)
	}
	name, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return parts, fmt.Errorf("%.80q is not an image name", text)
	}
	parts.Name = name.Name()
	parts.Registry = reference.Domain(name)
	parts.Repository = reference.Path(name)
	if tagged, ok := reference.TagNameOnly(name).(reference.Tagged); ok {
		parts.Tag = tagged.Tag()
	}
	if digested, ok := name.(reference.Digested); ok {
		parts.Digest = digested.Digest().String()
	}
	return parts, nil
}

// byteSize reads sizes as Docker's flags spell them, and Kubernetes' "Mi" and "Gi" too.
func byteSize(text string) (int64, error) {
	size, err := units.RAMInBytes(strings.TrimSuffix(text, "i"))
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a size such as 512m or 2Gi", text)
	}
	return size, nil
}

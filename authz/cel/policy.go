// Package cel judges the contents of requests with CEL, in the shapes of Kubernetes'
// ValidatingAdmissionPolicy and its binding.
package cel

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/engine"
	"dockgate/internal/suggest"
)

// PolicySpec is the spec of a ValidatingAdmissionPolicy.
type PolicySpec struct {
	ParamKind        *ParamKind         `yaml:"paramKind"`
	MatchConstraints Match              `yaml:"matchConstraints"`
	MatchConditions  []expression.Named `yaml:"matchConditions"`
	Variables        []expression.Named `yaml:"variables"`
	Validations      []Validation       `yaml:"validations"`
	FailurePolicy    string             `yaml:"failurePolicy"`
}

// ParamKind says that a policy takes parameters. The only kind is [KindParams].
type ParamKind struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
}

// KindParams is the kind of the documents that hold parameters.
const KindParams = "ConfigMap"

// Validation is one thing that must be true of a request.
type Validation struct {
	Expression        string `yaml:"expression"`
	Message           string `yaml:"message"`
	MessageExpression string `yaml:"messageExpression"`
	// Reason has no effect: every refusal is a 403.
	Reason string `yaml:"reason"`
}

// Policy is a compiled PolicySpec. It has no effect until it is bound; see [Set.Bind].
type Policy struct {
	name         string
	takesParams  bool
	ignoreErrors bool
	match        *matcher
	conditions   expression.Conditions
	variables    map[string]*expression.Program // by qualified name
	checks       []check
}

type check struct {
	*expression.Program
	message     string
	messageFrom *expression.Program
}

// compiler holds the declarations that the next expression of a policy sees.
type compiler struct {
	authz.Faults
	env *cel.Env
}

func (c *compiler) compile(field, text string, results ...*cel.Type) *expression.Program {
	program, err := expression.Compile(c.env, text, results...)
	c.Add(field, err)
	return program
}

// Compile checks a policy against the bodies and objects of the routes that it matches.
// Its errors are of type [authz.FieldError], with fields below the spec.
func Compile(name string, spec PolicySpec) (*Policy, error) {
	var c compiler
	p := &Policy{name: name, takesParams: spec.ParamKind != nil, ignoreErrors: spec.FailurePolicy == "Ignore"}
	if spec.FailurePolicy != "" {
		c.Add("failurePolicy", suggest.OneOf("failure policy", spec.FailurePolicy, "Fail", "Ignore"))
	}
	if p.takesParams {
		c.Add("paramKind.kind", suggest.OneOf("kind of parameters", spec.ParamKind.Kind, KindParams))
	}
	if len(spec.Validations) == 0 {
		c.Addf("validations", "is missing; list at least one expression")
	}
	if len(spec.MatchConstraints.ResourceRules) == 0 {
		c.Addf("matchConstraints.resourceRules", "is missing; list rules such as {operations: [CREATE], resources: [containers]}")
	}
	p.match = spec.MatchConstraints.compile("matchConstraints", &c.Faults)
	if len(c.Faults) > 0 {
		return nil, c.Err() // the expressions' types depend on these
	}
	var err error
	c.env, err = p.environment()
	if err == nil {
		p.variables, err = c.variables(spec.Variables)
	}
	if err != nil {
		return nil, err
	}
	p.checks = c.checks(spec.Validations)
	p.conditions = expression.CompileConditions(c.env, spec.MatchConditions, &c.Faults)
	if len(c.Faults) > 0 {
		return nil, c.Err()
	}
	return p, nil
}

func (p *Policy) environment() (*cel.Env, error) {
	var bodies, targets []reflect.Type
	for _, route := range engine.Routes {
		if !p.match.covers(route) {
			continue
		}
		bodies = append(bodies, objectType(route))
		if i := slices.IndexFunc(route.Fields, isTarget); i >= 0 {
			targets = append(targets, inspected[route.Fields[i].Kind])
		}
	}
	env, err := library()
	if err != nil {
		return nil, err
	}
	declarations := []cel.EnvOption{
		cel.Variable("object", expression.TypeOf(bodies...)),
		cel.Variable("oldObject", expression.TypeOf(targets...)),
	}
	if p.takesParams {
		declarations = append(declarations, cel.Variable("params", expression.TypeFor[Params]()))
	}
	return env.Extend(declarations...)
}

var identifier = regexp.MustCompile(`^[_a-zA-Z][_a-zA-Z0-9]*$`)

// variables declares each in turn, so that none can refer to itself or a later one.
func (c *compiler) variables(list []expression.Named) (programs map[string]*expression.Program, err error) {
	programs = map[string]*expression.Program{}
	for i, variable := range list {
		field := authz.Item("variables", i)
		name := "variables." + variable.Name
		if _, taken := programs[name]; taken || !identifier.MatchString(variable.Name) {
			c.Addf(field+".name", "must be a word of letters, digits and _ that no other variable has")
			continue
		}
		result := cel.DynType
		programs[name] = c.compile(field+".expression", variable.Expression)
		if programs[name] != nil {
			result = programs[name].Type
		}
		c.env, err = c.env.Extend(cel.Variable(name, result))
		if err != nil {
			return nil, err
		}
	}
	return programs, nil
}

func (c *compiler) checks(list []Validation) []check {
	checks := make([]check, len(list))
	for i, v := range list {
		field := authz.Item("validations", i)
		checks[i] = check{
			Program: c.compile(field+".expression", v.Expression, cel.BoolType),
			message: strings.Join(strings.Fields(v.Message), " "),
		}
		if v.MessageExpression != "" {
			checks[i].messageFrom = c.compile(field+".messageExpression", v.MessageExpression, cel.StringType)
		}
		if v.Reason != "" {
			c.Add(field+".reason", suggest.OneOf("reason", v.Reason, "Forbidden", "Invalid", "Unauthorized", "RequestEntityTooLarge"))
		}
	}
	return checks
}

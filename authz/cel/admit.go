package cel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/engine"
	"dockgate/internal/span"
)

// FailureAnnotation is the audit annotation that lists the failures of bindings with the action Audit.
const FailureAnnotation = "validation.policy.admission.k8s.io/validation_failure"

// Kubernetes' limits.
const (
	maxBindingCost = 10_000_000
	maxMessage     = 5 << 10
)

// Admit runs every binding that matches the call. It adds to the call's Warnings and Annotations,
// and returns a 403 that lists the denials. A look-up that fails gives its own error, such as a 404.
func (s *Set) Admit(ctx context.Context, call *authz.Call) error {
	bindings := s.byRoute[call.Route]
	if bindings == nil {
		return nil
	}
	ctx, traced := span.Start(ctx, "admission policies")
	defer traced.End() // without the error, whose message may quote the body
	j := &judge{input: input{Call: call, ctx: ctx, namespaceLabels: s.namespaces[call.Namespace], values: map[string]ref.Val{}}}
	for _, binding := range bindings {
		j.binding = binding
		j.runBinding()
	}
	if j.audited != nil {
		list, _ := json.Marshal(j.audited) // strings and numbers always encode
		call.Annotations = map[string]string{FailureAnnotation: string(list)}
	}
	if j.denials != nil {
		return engine.Errorf(http.StatusForbidden, "%s", j.attributes().Forbidden(strings.Join(j.denials, "\n")))
	}
	return j.stopped
}

// judge takes one request through the bindings. As a [cel.Activation], it gives their expressions their variables.
type judge struct {
	input
	denials []string
	audited []auditEntry
	stopped error // a look-up that left a binding without a verdict

	// The binding that is being run, with its params and the cost so far.
	binding   *binding
	params    *Params
	variables map[string]ref.Val
	spent     uint64
}

type auditEntry struct {
	Message           string   `json:"message"`
	Policy            string   `json:"policy"`
	Binding           string   `json:"binding"`
	ExpressionIndex   int      `json:"expressionIndex"`
	ValidationActions []string `json:"validationActions"`
}

func (j *judge) Parent() cel.Activation { return nil }

func (j *judge) ResolveName(name string) (any, bool) {
	if name == "params" {
		return expression.Value(j.params), true
	}
	program := j.binding.variables[name]
	if program == nil {
		value := j.variable(name)
		return value, value != nil
	}
	if j.variables[name] == nil {
		if j.variables == nil {
			j.variables = map[string]ref.Val{}
		}
		j.variables[name] = result(j.eval(program))
	}
	return j.variables[name], true
}

func (j *judge) eval(program *expression.Program) (ref.Val, error) {
	if j.spent > maxBindingCost {
		return nil, errors.New("the policy ran out of its cost budget")
	}
	value, cost, err := program.Eval(j)
	j.spent += cost
	return value, err
}

func (j *judge) runBinding() {
	matches, err := j.binding.narrow.matches(&j.input)
	if matches {
		matches, err = j.binding.match.matches(&j.input)
	}
	var params []*Params
	if matches {
		params, err = j.binding.paramsFor(j.Namespace)
	}
	j.failed(0, err)
	for _, selected := range params {
		j.params = selected
		clear(j.variables)
		j.spent = 0
		if matches, err := j.binding.conditions.Match(j); matches {
			j.runChecks()
		} else {
			j.failed(0, err)
		}
	}
}

func (j *judge) runChecks() {
	for i, c := range j.binding.checks {
		if value, err := j.eval(c.Program); err != nil {
			j.failed(i, c.Failure(err))
		} else if value != types.True {
			j.act(i, j.message(c))
		}
	}
}

func (j *judge) message(c check) string {
	var text types.String
	if c.messageFrom != nil {
		value, _ := j.eval(c.messageFrom) // the request has failed whatever becomes of its message
		text, _ = value.(types.String)
	}
	return cmp.Or(strings.TrimSpace(string(text)), c.message, "failed expression: "+c.Text)
}

// failed applies the failure policy to err, if it is not nil.
func (j *judge) failed(index int, err error) {
	if err == nil {
		return
	}
	lookup, isLookup := errors.AsType[*engine.Error](err)
	switch {
	case isLookup && lookup.Status == http.StatusNotFound:
		j.stopped = cmp.Or(j.stopped, error(lookup)) // as the daemon would answer, so that the CLI pulls a missing image
	case j.binding.ignoreErrors:
	case isLookup && j.binding.takes(deny):
		j.stopped = lookup
	case isLookup:
		j.act(index, lookup.Message)
	default:
		j.act(index, err.Error())
	}
}

// act takes the binding's actions on an expression that is false or fails.
func (j *judge) act(index int, message string) {
	b := j.binding
	message = shown(message)
	who := fmt.Sprintf("ValidatingAdmissionPolicy '%s' with binding '%s'", b.Policy.name, b.name)
	if b.takes(deny) {
		j.denials = append(j.denials, who+" denied request: "+message)
	}
	if b.takes(warn) {
		j.Warnings = append(j.Warnings, "Validation failed for "+who+": "+message)
	}
	if b.takes(audit) {
		j.audited = append(j.audited, auditEntry{message, b.Policy.name, b.name, index, b.actions})
	}
}

// shown makes text that may hold the caller's words one bounded line, safe for a terminal.
func shown(text string) string {
	return shellescape.StripUnsafe(strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxMessage)], "\n", " "), ""))
}

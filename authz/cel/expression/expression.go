// Package expression runs CEL over Go values in place. Structs appear under their JSON field
// names and are checked at compile time; nothing is copied into maps.
package expression

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"

	"dockgate/internal/suggest"
)

// maxCost is Kubernetes' limit on the work of one expression.
const maxCost = 1_000_000

// base is built on first use, so that a policy without expressions costs nothing.
var base = sync.OnceValues(func() (*cel.Env, error) {
	env, err := cel.NewEnv(
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), cel.EnableIdentifierEscapeSyntax(), cel.ExtendedValidations(),
		ext.Strings(), ext.Lists(), ext.Sets(), ext.Math(), ext.Bindings(), ext.TwoVarComprehensions(), ext.Network(),
	)
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.CustomTypeProvider(provider{env.CELTypeProvider()}), cel.CustomTypeAdapter(adapter{}))
})

// NewEnv returns CEL with its usual extensions, and the given declarations.
func NewEnv(declarations ...cel.EnvOption) (*cel.Env, error) {
	env, err := base()
	if err != nil {
		return nil, err
	}
	return env.Extend(declarations...)
}

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	// Text is the source, on one line.
	Text string
	// Type is the type of the result.
	Type    *cel.Type
	program cel.Program
}

// Compile checks text, whose result must be of one of the types if any are given.
func Compile(env *cel.Env, text string, results ...*cel.Type) (*Program, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("is missing; write a CEL expression")
	}
	ast, issues := env.Compile(text)
	if issues.Err() != nil {
		return nil, explain(env, text, issues.Errors()[0])
	}
	p := &Program{Text: strings.Join(strings.Fields(text), " "), Type: ast.OutputType()}
	if len(results) > 0 && !p.Type.IsExactType(cel.DynType) && !slices.ContainsFunc(results, p.Type.IsExactType) {
		return nil, fmt.Errorf("the result must be a %s, not %s", results[0], p.Type)
	}
	var err error
	p.program, err = env.Program(ast, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	return p, err
}

var undefinedField = regexp.MustCompile(`^undefined field '(.*)'$`)

// explain words the first mistake, as later ones mostly follow from it.
func explain(env *cel.Env, text string, issue *cel.Error) error {
	message := strings.TrimSuffix(issue.Message, " (in container '')")
	if match := undefinedField.FindStringSubmatch(message); match != nil {
		message += hint(env, text, match[1])
	}
	if strings.Contains(strings.TrimSpace(text), "\n") {
		return fmt.Errorf("line %d, column %d of the expression: %s", issue.Location.Line(), issue.Location.Column()+1, message)
	}
	return fmt.Errorf("column %d: %s", issue.Location.Column()+1, message)
}

// hint suggests a field in place of an undefined one. The checker's error does not name the
// struct, so the text is checked again with a provider that notes it.
func hint(env *cel.Env, text, field string) string {
	watcher := &missWatcher{Provider: env.CELTypeProvider(), field: field}
	if env, err := env.Extend(cel.CustomTypeProvider(watcher)); err == nil {
		env.Compile(text)
	}
	return suggest.Hint(field, watcher.known)
}

type missWatcher struct {
	types.Provider
	field string
	known []string
}

func (w *missWatcher) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	found, ok := w.Provider.FindStructFieldType(name, field)
	if !ok && field == w.field && w.known == nil {
		w.known, _ = w.FindStructFieldNames(name)
	}
	return found, ok
}

// Eval returns the result and what it cost. The variables, a map or a [cel.Activation], must be
// values that [Value] made.
func (p *Program) Eval(variables any) (result ref.Val, cost uint64, err error) {
	result, details, err := p.program.Eval(variables)
	if spent := details.ActualCost(); spent != nil {
		cost = *spent
	}
	return result, cost, err
}

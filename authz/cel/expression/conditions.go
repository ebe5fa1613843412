package expression

import (
	"cmp"
	"errors"
	"fmt"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"dockgate/authz"
)

const (
	maxConditions     = 64
	maxConditionsCost = 2_500_000
)

// Named is an expression with a name, as a policy file gives a match condition or a variable.
type Named struct {
	Name       string `yaml:"name"`
	Expression string `yaml:"expression"`
}

// Conditions are the match conditions of a policy or webhook.
type Conditions []*Program

// CompileConditions compiles a document's matchConditions.
func CompileConditions(env *cel.Env, list []Named, faults *authz.Faults) (conditions Conditions) {
	if len(list) > maxConditions {
		faults.Addf("matchConditions", "has more than %d conditions", maxConditions)
		return nil
	}
	for i, condition := range list {
		program, err := Compile(env, condition.Expression, cel.BoolType)
		faults.Add(authz.Item("matchConditions", i)+".expression", err)
		conditions = append(conditions, program)
	}
	return conditions
}

// Match reports whether all conditions hold. One that is false settles it, even if another fails.
func (c Conditions) Match(variables any) (bool, error) {
	var failure error
	var spent uint64
	for _, condition := range c {
		result, cost, err := condition.Eval(variables)
		spent += cost
		if result == types.False {
			return false, nil
		}
		if result != types.True && failure == nil {
			failure = condition.Failure(cmp.Or(err, errors.New("the result is not a bool")))
		}
		if spent > maxConditionsCost {
			return false, errors.New("the match conditions ran out of their cost budget")
		}
	}
	return failure == nil, failure
}

// Failure says that the expression failed with err.
func (p *Program) Failure(err error) error {
	return fmt.Errorf("expression '%s' resulted in error: %w", p.Text, err)
}

package oidc

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
)

// Rule is a condition on a token's claims or on its user.
type Rule struct {
	Expression string `yaml:"expression"`
	Message    string `yaml:"message"`
}

// ClaimRule is a [Rule], or a claim that must have one value.
type ClaimRule struct {
	Rule          `yaml:",inline"`
	Claim         string `yaml:"claim"`
	RequiredValue string `yaml:"requiredValue"`
}

// Mapping says where the user's name or groups come from. Unlike in Kubernetes, an expression has a prefix too.
type Mapping struct {
	Claim      string `yaml:"claim"`
	Expression string `yaml:"expression"`
	Prefix     string `yaml:"prefix"`
}

// maxGroupBytes keeps a certificate within what a handshake may carry.
const (
	maxGroupBytes = 24 << 10
	groupOverhead = 13 // of X.509's encoding
)

// claims are a token's. They have no fixed shape.
type claims map[string]any

// userInfo is the variable "user".
type userInfo struct {
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

var (
	claimsEnv = sync.OnceValues(func() (*cel.Env, error) {
		return expression.NewEnv(cel.Variable("claims", cel.MapType(cel.StringType, cel.DynType)))
	})
	userEnv = sync.OnceValues(func() (*cel.Env, error) {
		return expression.NewEnv(cel.Variable("user", expression.TypeFor[userInfo]()))
	})

	readsEmail    = regexp.MustCompile(`claims\s*(\.\??|\[\??\s*['"])email\b`)
	readsVerified = regexp.MustCompile(`claims\s*(\.\??|\[\??\s*['"])email_verified\b`)
)

// rules lead from claims to a user.
type rules struct {
	required   []ClaimRule // those that name a claim
	claimRules []condition
	username   mapping
	groups     mapping // zero if there are none
	userRules  []condition
}

type condition struct {
	program *expression.Program
	message string
}

type mapping struct {
	claim   string
	program *expression.Program // in place of claim
	prefix  string
}

func (c Config) compileRules(faults *authz.Faults) (r rules) {
	username := c.ClaimMappings.Username
	checksVerified := readsVerified.MatchString(username.Expression)
	for i, rule := range c.ClaimValidationRules {
		field := authz.Item("claimValidationRules", i)
		switch {
		case rule.Claim != "" && rule.Rule == Rule{}:
			r.required = append(r.required, rule)
		case rule.Claim+rule.RequiredValue == "":
			r.claimRules = append(r.claimRules, rule.compile(claimsEnv, field, faults))
			checksVerified = checksVerified || readsVerified.MatchString(rule.Expression)
		default:
			faults.Addf(field, "give either claim and requiredValue, or expression and message")
		}
	}
	r.username = username.compile("claimMappings.username", faults, cel.StringType)
	if readsEmail.MatchString(username.Expression) && !checksVerified {
		faults.Addf("claimMappings.username.expression", "reads claims.email, which users may be able to choose; "+
			"add the claim validation rule: claims.?email_verified.orValue(true) == true")
	}
	if groups := c.ClaimMappings.Groups; groups != nil {
		r.groups = groups.compile("claimMappings.groups", faults, cel.ListType(cel.StringType), cel.ListType(cel.DynType), cel.StringType)
	}
	for i, rule := range c.UserValidationRules {
		r.userRules = append(r.userRules, rule.compile(userEnv, authz.Item("userValidationRules", i), faults))
	}
	return r
}

func compile(environment func() (*cel.Env, error), text string, results ...*cel.Type) (*expression.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	return expression.Compile(env, text, results...)
}

func (r Rule) compile(environment func() (*cel.Env, error), field string, faults *authz.Faults) condition {
	program, err := compile(environment, r.Expression, cel.BoolType)
	faults.Add(field+".expression", err)
	return condition{program, r.Message}
}

func (m Mapping) compile(field string, faults *authz.Faults, results ...*cel.Type) mapping {
	compiled := mapping{claim: m.Claim, prefix: m.Prefix}
	if (m.Claim == "") == (m.Expression == "") {
		faults.Addf(field, "give either claim or expression")
		return compiled
	}
	faults.Add(field+".prefix", checkPrefix(m.Prefix))
	if m.Expression != "" {
		var err error
		compiled.program, err = compile(claimsEnv, m.Expression, results...)
		faults.Add(field+".expression", err)
	}
	return compiled
}

// user applies the rules to the claims of a verified token.
func (r *rules) user(c claims) (authz.User, error) {
	if err := r.checkClaims(c); err != nil {
		return authz.User{}, err
	}
	value, err := r.username.read(c)
	name, _ := value.(string)
	if err != nil || name == "" {
		return authz.User{}, cmp.Or(err, fmt.Errorf("%s gives no user name; an administrator can check claimMappings and client.scopes", r.username))
	}
	groups, err := r.readGroups(c)
	if err != nil {
		return authz.User{}, err
	}
	user := userInfo{spell(r.username.prefix + name), groups}
	if err := checkAll(r.userRules, "user", user); err != nil {
		return authz.User{}, err
	}
	return authz.User{Name: user.Username, Groups: user.Groups}, nil
}

func (r *rules) checkClaims(c claims) error {
	for _, rule := range r.required {
		if value, isText := c[rule.Claim].(string); !isText || value != rule.RequiredValue {
			return fmt.Errorf("its claim %q lacks the value that the policy requires", rule.Claim)
		}
	}
	if verified, present := c["email_verified"]; r.username.claim == "email" && present && verified != true {
		return errors.New("its email address is not verified; verify it at the provider")
	}
	return checkAll(r.claimRules, "claims", c)
}

func checkAll(conditions []condition, variable string, value any) error {
	for _, c := range conditions {
		result, _, err := c.program.Eval(map[string]any{variable: expression.Value(value)})
		switch {
		case result == types.True:
		case c.message != "":
			return errors.New(c.message)
		case err != nil:
			return c.program.Failure(err)
		default:
			return fmt.Errorf("it fails the rule '%s'", c.program.Text)
		}
	}
	return nil
}

// readGroups refuses what it cannot read whole, as a missing group could lift a rule against that group.
func (r *rules) readGroups(c claims) (groups []string, err error) {
	if r.groups.prefix == "" {
		return nil, nil
	}
	value, err := r.groups.read(c)
	if err != nil {
		return nil, err
	}
	if elsewhere, _ := c["_claim_names"].(map[string]any); value == nil && elsewhere[r.groups.claim] != nil {
		return nil, errors.New("the provider left the groups out, as there are too many; have it send only those that are assigned to dockgate")
	}
	list, isList := value.([]any)
	if !isList && value != nil {
		list = []any{value}
	}
	for _, item := range list {
		name, isText := item.(string)
		if !isText {
			return nil, fmt.Errorf("%s is neither a string nor a list of strings", r.groups)
		}
		if name != "" {
			groups = append(groups, spell(r.groups.prefix+name))
		}
	}
	slices.Sort(groups)
	groups = slices.Compact(groups)
	size := 0
	for _, group := range groups {
		size += len(group) + groupOverhead
	}
	if size > maxGroupBytes {
		return nil, fmt.Errorf("its %d groups do not fit in a certificate; an administrator can keep those that matter "+
			"with an expression such as: claims.groups.filter(g, g.startsWith('docker-'))", len(groups))
	}
	return groups, nil
}

// read returns the claim, or the expression's result, as encoding/json would give it.
func (m mapping) read(c claims) (any, error) {
	if m.program == nil {
		return c[m.claim], nil
	}
	result, _, err := m.program.Eval(map[string]any{"claims": expression.Value(c)})
	if err != nil {
		return nil, m.program.Failure(err)
	}
	switch result.Type() {
	case types.NullType:
		return nil, nil
	case types.ListType:
		return result.ConvertToNative(reflect.TypeFor[[]any]())
	}
	return result.Value(), nil
}

func (m mapping) String() string {
	if m.program != nil {
		return fmt.Sprintf("the expression '%s'", m.program.Text)
	}
	return fmt.Sprintf("the claim %q", m.claim)
}

package authz

import (
	"context"
	"slices"
	"sync"
)

// maxAnswers bounds the record of one request. Only a long build comes near it. Refusals and
// privileges are recorded beyond it.
const maxAnswers = 2048

// Checker asks for rights on behalf of one caller, and records the answers for the audit log.
// It is safe for concurrent use.
type Checker struct {
	User User
	// Namespace goes into each question as [Attributes.Namespace].
	Namespace  string
	Authorizer Authorizer

	parent  *Checker // keeps the record, if set
	mu      sync.Mutex
	answers []Answer
}

// Under returns a Checker for the same caller and record that asks another authorizer. Work that
// lasts, such as a build, uses it to follow changes of the policy.
func (c *Checker) Under(authorizer Authorizer) *Checker {
	return &Checker{User: c.User, Namespace: c.Namespace, Authorizer: authorizer, parent: c}
}

// Ask puts one question to the authorizer, and does not record the answer. It is for deciding what
// to show or advise. An answer that the request comes to rest on must be given to [Checker.Record].
func (c *Checker) Ask(ctx context.Context, a Attributes) Answer {
	a.User = c.User
	if a.Namespaced() {
		a.Namespace = c.Namespace
	}
	decision, reason, err := c.Authorizer.Authorize(ctx, a)
	return Answer{Attributes: a, Decision: decision, Reason: reason, Err: err}
}

// Record notes an answer for the audit event, unless the same one is there.
func (c *Checker) Record(answer Answer) {
	if c.parent != nil {
		c.parent.Record(answer)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	hasRoom := len(c.answers) < maxAnswers || !answer.Allowed() || answer.Resource == "privileges"
	if hasRoom && !slices.ContainsFunc(c.answers, answer.repeats) {
		c.answers = append(c.answers, answer)
	}
}

// Answers returns what the caller was allowed and refused, in order. The list must not be changed.
func (c *Checker) Answers() []Answer {
	if c.parent != nil {
		return c.parent.Answers()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answers
}

func (a Answer) repeats(b Answer) bool {
	sameRight := a.Verb == b.Verb && a.Resource == b.Resource && a.Subresource == b.Subresource && a.Path == b.Path
	return a.Name == b.Name && sameRight && a.Decision == b.Decision
}

package authz

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"dockgate/internal/span"
)

// Link is an authorizer under the name that the configuration gave it.
type Link struct {
	Name string
	Authorizer
}

// Chain asks its links in order and is itself an Authorizer. The first Allow or Deny wins.
// If all abstain, so does the chain, with their reasons and errors joined.
type Chain []Link

// Authorize implements [Authorizer]. Members of [Masters] are allowed before any link is asked.
func (c Chain) Authorize(ctx context.Context, a Attributes) (Decision, string, error) {
	if a.User.In(Masters) {
		return Allow, "allowed as a member of " + Masters, nil
	}
	var reasons []string
	var failures []error
	for _, link := range c {
		decision, reason, err := link.ask(ctx, a)
		if decision != NoOpinion {
			return decision, reason, err
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	return NoOpinion, strings.Join(reasons, "; "), errors.Join(failures...)
}

func (l Link) ask(ctx context.Context, a Attributes) (Decision, string, error) {
	if !span.Recording(ctx) {
		return l.Authorize(ctx, a)
	}
	ctx, s := span.Start(ctx, "authorizer "+l.Name)
	decision, reason, err := l.Authorize(ctx, a)
	s.SetAttributes(
		attribute.String("user.name", a.User.Name),
		attribute.String("dockgate.verb", a.Verb),
		attribute.String("dockgate.resource", a.FullResource()+a.Path),
		attribute.String("dockgate.name", a.Name),
	)
	if errors.Is(err, ErrUnresolved) {
		s.End()
		return decision, reason, err
	}
	s.SetAttributes(attribute.String("dockgate.decision", decision.String()), attribute.String("dockgate.reason", reason))
	span.End(s, err)
	return decision, reason, err
}

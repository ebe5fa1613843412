package proxy

import (
	"context"
	"errors"
	"time"

	"dockgate/authz"
	"dockgate/authz/policy"
)

// standing is the right on which an open stream rests.
type standing struct {
	checker *authz.Checker // follows the policy of the moment
	right   authz.Attributes
	// judgedUnder is the last policy that allowed it. Only [Server.endWithdrawn] changes it.
	judgedUnder *policy.Snapshot
}

// stand has the request end once the policy takes its route's right away.
func (x *exchange) stand() {
	for _, a := range x.Answers() {
		if a.Allowed() && a.Verb == x.Route.Verb && a.Resource == x.Route.Resource && a.Subresource == x.Route.Subresource {
			x.conn.standing.Store(&standing{checker: x.Latest(), right: a.Attributes, judgedUnder: x.policy})
			return
		}
	}
}

// withdrawn reports whether the policy now refuses the right. An authorizer's failure ends no stream.
func (s *standing) withdrawn(ctx context.Context) bool {
	answer := s.checker.Ask(ctx, s.right)
	if errors.Is(answer.Err, authz.ErrUnresolved) { // only the name as it was typed is known
		typed := s.right
		typed.Unresolved = false
		answer = s.checker.Ask(ctx, typed)
	}
	return !answer.Allowed() && answer.Err == nil
}

// endWithdrawn asks again for each open stream whenever the policy has changed, until ctx ends. It
// runs apart from the sweep for revocations, which must not wait for a webhook.
func (s *Server) endWithdrawn(ctx context.Context) {
	for tick := time.Tick(sweepEvery); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		for _, c := range s.find(func(c *conn) bool { return c.standing.Load() != nil }) {
			current, stream := s.gateway.Policy.Current(), c.standing.Load()
			if stream == nil || stream.judgedUnder == current {
				continue
			}
			stream.judgedUnder = current
			if stream.withdrawn(ctx) {
				_ = c.Close() // its own goroutine may have been first
			}
		}
	}
}

package proxy

import (
	"context"
	"errors"
	"time"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/proxy/login"
	"dockgate/tls"
)

// standing is the right on which an open stream rests.
type standing struct {
	checker *authz.Checker // follows the policy of the moment
	right   authz.Attributes
	caller  *tls.Identity
	// judgedUnder is the last policy that allowed it. Only [Server.endWithdrawn] changes it.
	judgedUnder *policy.Snapshot
}

// stand has the request end once the policy takes its route's right away.
func (x *exchange) stand() {
	for _, a := range x.Answers() {
		if a.Allowed() && a.Verb == x.Route.Verb && a.Resource == x.Route.Resource && a.Subresource == x.Route.Subresource {
			x.conn.standing.Store(&standing{checker: x.Latest(), right: a.Attributes, caller: x.Identity, judgedUnder: x.policy})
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
		left := map[*tls.Identity]bool{} // by caller, who may have many streams
		for _, c := range s.find(func(c *conn) bool { return c.standing.Load() != nil }) {
			current, stream := s.gateway.Policy.Current(), c.standing.Load()
			if stream == nil {
				continue
			}
			changed := stream.judgedUnder != current
			stream.judgedUnder = current
			// A login can lose a namespace by its record alone, with no change of the policy.
			if _, asked := left[stream.caller]; changed || !asked && stream.caller.Namespace != "" {
				left[stream.caller] = errors.Is(s.gateway.Logins.CheckPlace(ctx, current, stream.caller), login.ErrLeft)
			}
			if left[stream.caller] || changed && stream.withdrawn(ctx) {
				_ = c.Close() // its own goroutine may have been first
			}
		}
	}
}

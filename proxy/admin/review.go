package admin

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/review"
)

// SelfReview returns the endpoints that answer callers' questions about their own rights.
func SelfReview(log *slog.Logger) []Endpoint {
	type reviewer func(context.Context, *Call, *policy.Snapshot, review.Subject, review.Query) (any, error)
	row := func(path string, answer reviewer) Endpoint {
		return Endpoint{Method: http.MethodGet, Path: path, Delegable: true, Serve: func(ctx context.Context, call *Call) (any, error) {
			snapshot, err := call.Policy()
			if err != nil {
				return nil, err
			}
			caller := review.Subject{User: call.User, Namespace: call.Identity.Namespace, Bounds: call.Identity.Bounds}
			return answer(ctx, call, snapshot, caller, review.ParseQuery(call.Query))
		}}
	}
	whoAmI := func(ctx context.Context, call *Call, snapshot *policy.Snapshot, caller review.Subject, query review.Query) (any, error) {
		self := review.WhoAmI(ctx, snapshot, caller, query)
		self.Serial = call.Identity.Serial
		if !call.Identity.Expires.IsZero() {
			self.Expires = call.Identity.Expires.UTC().Format(time.RFC3339)
		}
		return self, nil
	}
	canI := func(ctx context.Context, _ *Call, snapshot *policy.Snapshot, caller review.Subject, query review.Query) (any, error) {
		if query.Verb == "" || (query.Resource == "") == (query.Path == "") {
			return nil, engine.Errorf(http.StatusBadRequest, "give a verb, and either a resource or a path")
		}
		verdict := review.CanI(ctx, snapshot, caller, query)
		if verdict.Failure != nil {
			log.Error("an authorizer failed", "user", caller.Name, "error", verdict.Failure)
		}
		return verdict, nil
	}
	rules := func(ctx context.Context, _ *Call, snapshot *policy.Snapshot, caller review.Subject, query review.Query) (any, error) {
		return review.Rules(ctx, snapshot, caller, query), nil
	}
	return []Endpoint{row(review.WhoAmIPath, whoAmI), row(review.CanIPath, canI), row(review.RulesPath, rules)}
}

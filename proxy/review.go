package proxy

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/review"
)

const maxReviewQuery = 4096

func (x *exchange) isSelfReview() bool { return strings.HasPrefix(x.r.URL.Path, review.Prefix) }

// selfReview answers a caller's questions about their own rights. That takes no right, and the
// daemon sees nothing of it.
func (g *Gateway) selfReview(x *exchange) error {
	if x.r.Method != http.MethodGet || x.r.ContentLength != 0 || len(x.r.URL.RawQuery) > maxReviewQuery {
		return engine.Errorf(http.StatusBadRequest, "%s takes GET, with no body and a query of at most %d bytes", review.Prefix, maxReviewQuery)
	}
	snapshot, query := g.Policy.Latest(), review.ParseQuery(x.r.URL.Query())
	caller := review.Subject{User: authz.User{Name: x.Identity.User, Groups: x.Identity.Groups}, Namespace: x.Identity.Namespace}
	var answer any
	switch x.r.URL.Path {
	case review.WhoAmIPath:
		self := review.WhoAmI(x.ctx, snapshot, caller, query)
		self.Serial = x.Identity.Serial
		if !x.Identity.Expires.IsZero() {
			self.Expires = x.Identity.Expires.UTC().Format(time.RFC3339)
		}
		answer = self
	case review.CanIPath:
		if query.Verb == "" || (query.Resource == "") == (query.Path == "") {
			return engine.Errorf(http.StatusBadRequest, "give a verb, and either a resource or a path")
		}
		verdict := review.CanI(x.ctx, snapshot, caller, query)
		if verdict.Failure != nil {
			g.log.Error("an authorizer failed", "user", caller.Name, "error", verdict.Failure)
		}
		answer = verdict
	case review.RulesPath:
		answer = review.Rules(x.ctx, snapshot, caller, query)
	default:
		return engine.Errorf(http.StatusNotFound, "page not found")
	}
	x.status = http.StatusOK
	x.w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(x.w).Encode(answer)
}

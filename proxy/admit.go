package proxy

import (
	"net/http"

	"dockgate/authz"
	"dockgate/engine"
)

// admit judges what the request asks of the host.
func (g *Gateway) admit(x *exchange) error {
	if x.Route.Reads() {
		return nil
	}
	answer := x.Ask(x.ctx, authz.Attributes{Verb: authz.Use, Resource: "privileges"})
	if !answer.Allowed() {
		return engine.Errorf(http.StatusForbidden, "%s", answer.Forbidden(answer.Reason))
	}
	return nil
}

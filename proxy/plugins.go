package proxy

import (
	"net/http"

	"dockgate/authz/plugin"
)

// askPlugins shows the Docker authorization plugins the user's view of the request.
func (g *Gateway) askPlugins(x *exchange) (err error) {
	if len(x.policy.Plugins) == 0 {
		return nil
	}
	caller := plugin.Peer{User: x.Identity.User, Method: "TLS", Certificates: x.Identity.Chain, Namespace: x.Namespace}
	if len(caller.Certificates) == 0 {
		caller.Method = "socket"
	}
	x.review, err = x.policy.Plugins.Request(x.ctx, caller, x.Request)
	return err
}

// askPluginsAboutReply shows the same plugins the reply as the user will get it.
func (x *exchange) askPluginsAboutReply(reply *http.Response) error {
	if x.review == nil {
		return nil
	}
	return x.review.Reply(x.ctx, reply)
}

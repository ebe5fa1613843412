package proxy

import (
	"net/http"

	"dockgate/authz/plugin"
)

// askPlugins shows the Docker authorization plugins the request as it will be forwarded.
func (g *Gateway) askPlugins(x *exchange) (err error) {
	if len(x.policy.Plugins) == 0 {
		return nil
	}
	caller := plugin.Peer{User: x.caller.User, Method: "TLS", Certificates: x.caller.Chain}
	if len(caller.Certificates) == 0 {
		caller.Method = "socket"
	}
	x.review, err = x.policy.Plugins.Request(x.ctx, caller, x.Request)
	return err
}

// askPluginsAboutReply shows the same plugins the daemon's reply, before anything in it is changed.
func (x *exchange) askPluginsAboutReply(reply *http.Response) error {
	if x.review == nil {
		return nil
	}
	return x.review.Reply(x.ctx, reply)
}

package proxy

import (
	"net/http"
	"time"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/build/buildkit"
)

// respond gives the client the reply, or joins it to a connection that the daemon has taken over.
func (x *exchange) respond(reply *http.Response) error {
	upstream := daemon.Hijacked(reply)
	hijacked := upstream != nil && x.Route.Has(engine.Hijack)
	switch {
	case hijacked && x.plan.Join != nil:
		client, err := x.hijack(reply)
		if err != nil {
			return err
		}
		return x.plan.Join(client, upstream)
	case x.plan.Serve != nil:
		client, err := x.hijack(reply)
		if err != nil {
			return err
		}
		return x.plan.Serve(servedClient{client, x.conn})
	case hijacked:
		return x.join(reply, upstream)
	case reply.StatusCode < http.StatusOK:
		return engine.Errorf(http.StatusBadGateway, "the Docker daemon switched protocols on a route that does not")
	}
	return x.relay(reply)
}

// refuse answers with a failure.
func (x *exchange) refuse(refusal *engine.Error) {
	x.status = refusal.Status
	opensTunnel := x.Request != nil && x.Route.Has(engine.Tunnel) && x.r.Header.Get("Upgrade") == "h2c"
	if refusal.Status != http.StatusForbidden || !opensTunnel {
		refusal.Write(x.w)
		return
	}
	// buildx hides the refusal of a tunnel, and tries a privileged container instead. So the client
	// gets its upgrade, and the refusal as the answer to each of its calls.
	upgrade := &http.Response{
		Proto: "HTTP/1.1", Status: "101 Switching Protocols", StatusCode: refusal.Status,
		Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}},
	}
	if client, err := x.hijack(upgrade); err == nil {
		time.AfterFunc(x.gateway.Limits.Body, func() { _ = client.Close() }) // the client may have been first
		go buildkit.Refuse(client, refusal.Message)
	}
}

package proxy

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/budget"
	"dockgate/proxy/admin"
	"dockgate/proxy/audit"
)

func (x *exchange) isAdministration() bool { return strings.HasPrefix(x.r.URL.Path, admin.Prefix) }

// administer serves the gateway's own endpoints, in the same stages as a route.
func (g *Gateway) administer(x *exchange) (err error) {
	x.endpoint, err = g.Admin.Find(x.r.Method, x.r.URL.Path)
	if err != nil {
		return err
	}
	if err := g.choosePolicy(x); err != nil {
		return err
	}
	call := &admin.Call{
		Checker:  x.Checker,
		Identity: x.Identity,
		Query:    x.r.URL.Query(),
		Policy:   func() (*policy.Snapshot, error) { return x.policy, nil },
		Stream:   x.beginAnswer,
	}
	if call.Body, err = g.readCall(x); err != nil {
		return err
	}
	if err := g.Admin.Admit(x.ctx, x.endpoint, call); err != nil {
		if !call.Confined {
			x.Namespace = "" // or anyone could put events among those of a namespace, or make one up
		}
		return err
	}
	x.usage.turn.End()
	if x.endpoint.Lasts {
		if err := g.countStream(x); err != nil {
			return err
		}
		x.conn.endless.Store(true)
	}
	if g.Audit != nil && (x.endpoint.Changes() || g.Audit.CoversReads()) {
		event := x.describe(nil).Event("", audit.RequestReceived)
		if err := g.Audit.Write(event); err != nil {
			return unaudited(err)
		}
		g.markStarted(x, event)
	}
	answer, err := x.endpoint.Serve(x.ctx, call)
	x.Annotations = call.Annotations
	if err != nil || x.status != 0 {
		return err
	}
	return json.NewEncoder(x.beginAnswer()).Encode(answer)
}

func (x *exchange) beginAnswer() http.ResponseWriter {
	x.status = http.StatusOK
	x.w.Header().Set("Content-Type", "application/json")
	return x.w
}

// readCall returns the body of a call to an endpoint, which counts against the user's memory.
func (g *Gateway) readCall(x *exchange) ([]byte, error) {
	switch length := x.r.ContentLength; {
	case len(x.r.URL.RawQuery) > admin.MaxQuery || length != 0 && !x.endpoint.Changes():
		return nil, engine.Errorf(http.StatusBadRequest, "%s takes a query of at most %d bytes, and no body with GET", admin.Prefix, admin.MaxQuery)
	case length < 0 || length > admin.MaxBody:
		return nil, engine.Errorf(http.StatusRequestEntityTooLarge, "%s takes a body with a Content-Length of at most %d", admin.Prefix, admin.MaxBody)
	case length == 0:
		return nil, nil
	}
	if err := budget.Keep(x.ctx, bodyCost(x.r.ContentLength, 0), "the request's body"); err != nil {
		return nil, err
	}
	_ = x.conn.SetReadDeadline(time.Now().Add(g.Limits.Body)) // fails only on a closed connection
	body, err := io.ReadAll(x.r.Body)
	_ = x.conn.SetReadDeadline(time.Time{})
	if err != nil {
		return nil, &engine.Error{Status: http.StatusBadRequest, Message: "the request's body did not arrive", Cause: err}
	}
	return body, nil
}

package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/tls"
)

// adopter is the name under which admission policies see an adoption's requests.
const adopter = "system:adopt"

// member is a caller inside this process, who acts in a namespace with rights that come from
// elsewhere than the policy. Admission and the quota still apply.
type member struct {
	gateway   *Gateway
	namespace string
	rights    authz.Authorizer
}

// Member implements [adopt.Gateway]. It is for calls with a short reply.
func (g *Gateway) Member(namespace string, rights authz.Authorizer) http.RoundTripper {
	return member{g, namespace, rights}
}

// Rehearse implements [adopt.Gateway].
func (g *Gateway) Rehearse(namespace string, rights authz.Authorizer, r *http.Request) ([]authz.Answer, error) {
	x, err := member{g, namespace, rights}.parse(r.Context(), r)
	if err == nil {
		err = g.judge(x)
	}
	if x.admitted { // what is left is a missing object, or a mistake that the real call will show
		err = nil
	}
	return x.Answers(), x.inUsersView(err)
}

func (m member) parse(ctx context.Context, r *http.Request) (x *exchange, err error) {
	x = m.gateway.newExchange(ctx, r)
	x.Identity = &tls.Identity{User: adopter, Groups: []string{authz.Authenticated}, Namespace: m.namespace}
	x.rights = m.rights
	x.Request, err = engine.Parse(r)
	return x, err
}

func (m member) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, end := context.WithCancel(r.Context()) // a plan holds its locks until then
	defer end()
	x, err := m.parse(ctx, r)
	if err == nil {
		err = m.gateway.judge(x)
	}
	if err != nil {
		return nil, x.inUsersView(err)
	}
	release, err := x.scope.Reserve(ctx, x.plan)
	if err != nil {
		return nil, err
	}
	defer release()
	reply, err := x.plan.Run(ctx)
	if err != nil {
		return nil, x.inUsersView(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return nil, err
	}
	whole := *reply
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
}

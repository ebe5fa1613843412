// Package asplugin lets a daemon ask the gateway's policy, as its authorization plugin.
// A plugin sees less than a proxy and can change nothing. So it refuses whatever it cannot see,
// and whatever the gateway would pass on only in another form.
package asplugin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/plugin"
	"dockgate/engine"
	"dockgate/proxy"
	"dockgate/proxy/audit"
	"dockgate/tls"
)

// Anonymous is every caller without a certificate, as on the daemon's own socket.
var Anonymous = &tls.Identity{User: "system:anonymous", Groups: []string{"system:unauthenticated"}}

// Plugin judges a daemon's messages.
type Plugin struct {
	// Gateway must reach the daemon through Lookups.
	Gateway *proxy.Gateway
	Lookups *Lookups
	PKI     *tls.Server
	// Log gets a line for each refusal, so it should be throttled.
	Log *slog.Logger
}

// Judge is a [plugin.Judge].
func (p *Plugin) Judge(ctx context.Context, m *plugin.Message) error {
	if p.Lookups.redeem(m) {
		return nil
	}
	call, err := p.decide(ctx, m)
	if err != nil {
		target, _ := url.ParseRequestURI(m.RequestURI)
		redact := (&audit.Call{Call: call, HTTP: &http.Request{URL: cmp.Or(target, &url.URL{})}}).Redactor()
		path, _, _ := strings.Cut(m.RequestURI, "?")
		p.Log.Info("refused", "user", audit.Clip(m.User), "method", m.RequestMethod, "path", audit.Clip(path), "error", redact(err.Error()))
	}
	return err
}

// identify verifies the certificate again, as the daemon knows nothing of revocation, nor of
// which CA may name system:masters.
func (p *Plugin) identify(m *plugin.Message) (*tls.Identity, error) {
	if m.User == "" && len(m.RequestPeerCertificates) == 0 {
		return Anonymous, nil
	}
	var caller *tls.Identity
	chain, err := m.Certificates()
	if err == nil {
		caller, err = p.PKI.Identify(chain)
	}
	if err != nil || !p.PKI.Valid(caller) {
		return nil, &engine.Error{Status: http.StatusUnauthorized, Message: "Unauthorized", Cause: err}
	}
	return caller, nil
}

// decide also returns as much of the call as it came to know.
func (p *Plugin) decide(ctx context.Context, m *plugin.Message) (*authz.Call, error) {
	caller, err := p.identify(m)
	if err != nil {
		return &authz.Call{Checker: &authz.Checker{}}, err
	}
	r, blind, err := request(m)
	if err != nil {
		return &authz.Call{Checker: &authz.Checker{}}, err
	}
	verdict, err := p.Gateway.Decide(ctx, caller, r)
	return verdict.Call, enforceable(ctx, verdict, err, blind)
}

// sameInEveryScope holds the routes whose reply a namespace gets unchanged.
var sameInEveryScope = engine.Table(map[string]bool{"GET /_ping": true, "HEAD /_ping": true, "GET /version": true})

// enforceable turns the gateway's verdict, and its refusal err, into what a plugin can answer.
func enforceable(ctx context.Context, verdict proxy.Verdict, err error, blind bool) error {
	switch {
	case verdict.InNamespace && !sameInEveryScope[verdict.Route]:
		return needsProxy("user %q acts in the namespace %q, and a plugin cannot map names", verdict.User.Name, verdict.Namespace)
	case err != nil && !inspectsMissing(verdict.Call, err):
		return err
	case verdict.HidesEnv:
		return cannotBlank(ctx, verdict.Call)
	}
	part := unseen[verdict.Route.Right]
	if blind || !part.ifBlind {
		if err := require(ctx, verdict.Call, part.why, part.needs); err != nil {
			return err
		}
	}
	if len(verdict.LeftOut) > 0 {
		why := fmt.Sprintf("a plugin cannot leave out the unknown query parameter %.40q", verdict.LeftOut[0])
		if err := require(ctx, verdict.Call, why, []host.Need{{Resource: "privileges", Name: "unknown-fields"}}); err != nil {
			return err
		}
	}
	if err := keepsGrant(verdict); err != nil {
		return err
	}
	return keepsNames(ctx, verdict.Call)
}

// inspectsMissing lets the daemon give its own 404 to an inspect, which is how clients probe.
// Any other call on a missing object is refused, as admission has not seen it.
func inspectsMissing(call *authz.Call, err error) bool {
	return engine.IsNotFound(err) && call.Request != nil && call.Missing() != nil && call.Route.Inspects()
}

func needsProxy(format string, args ...any) error {
	return engine.Errorf(http.StatusForbidden, format+"\nThis works through the gateway, `dockgate serve`.", args...)
}

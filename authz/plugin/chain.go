package plugin

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"dockgate/engine"
)

// Chain is plugins in the order that they are asked. Each has a veto.
type Chain []*Plugin

// Peer is who sent a request.
type Peer struct {
	User string
	// Method is how the caller was authenticated; the daemon's only one is "TLS".
	Method       string
	Certificates []*x509.Certificate
	// Namespace is the value of [NamespaceHeader].
	Namespace string
}

// NamespaceHeader tells a plugin the namespace that a request acts in. A host-wide request has none,
// whatever its client sent.
const NamespaceHeader = "X-Dockgate-Namespace"

// Review is a request that the plugins allowed, and whose reply they have yet to judge.
type Review struct {
	plugins Chain
	route   *engine.Route
	message Message
}

// Request asks each plugin about r, which is the user's view. The Review is nil
// if there is no reply to judge: no plugin applies to the caller, or the reply is a stream.
func (c Chain) Request(ctx context.Context, caller Peer, r *engine.Request) (*Review, error) {
	own := func(p *Plugin) bool { return p.Identity != "" && p.Identity == caller.User }
	if slices.ContainsFunc(c, own) {
		c = slices.DeleteFunc(slices.Clone(c), own)
	}
	if len(c) == 0 {
		return nil, nil
	}
	body, err := r.Shown()
	if err != nil {
		return nil, err
	}
	review := &Review{plugins: c, route: r.Route, message: Message{
		User: caller.User, UserAuthNMethod: caller.Method,
		RequestMethod: r.Route.Method, RequestURI: r.URL().RequestURI(),
		RequestBody: body, RequestHeaders: flatten(r.Header),
	}}
	delete(review.message.RequestHeaders, NamespaceHeader)
	if caller.Namespace != "" {
		review.message.RequestHeaders[NamespaceHeader] = caller.Namespace
	}
	if len(body) > 0 { // the client may have sent other bytes, or chunks
		review.message.RequestHeaders["Content-Length"] = strconv.Itoa(len(body))
	}
	for _, certificate := range caller.Certificates {
		text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
		review.message.RequestPeerCertificates = append(review.message.RequestPeerCertificates, text)
	}
	err = review.ask(ctx, authZReq)
	if err != nil || r.Route.Has(engine.Stream|engine.Hijack) {
		return nil, err
	}
	return review, nil
}

// Reply asks each plugin about the reply, which is in the user's view. A body that they see stays readable.
func (r *Review) Reply(ctx context.Context, reply *http.Response) error {
	r.message.ResponseHeaders = flatten(reply.Header)
	// The daemon's HTTP server adds these after its plugins have been asked.
	delete(r.message.ResponseHeaders, "Date")
	delete(r.message.ResponseHeaders, "Content-Length")
	if reply.StatusCode >= http.StatusBadRequest {
		// The daemon tells plugins of a failed call without status or body, and ignores their
		// verdict. Plugins rely on that, as clients rely on getting the 404.
		delete(r.message.ResponseHeaders, "Content-Type")
		_ = r.ask(ctx, authZRes)
		return nil
	}
	r.message.ResponseStatusCode = reply.StatusCode
	media := engine.MediaType(reply.Header)
	if !r.route.Has(engine.Withheld) && (media == "application/json" || strings.HasPrefix(media, "text/")) {
		body, err := engine.Hold(reply)
		if err != nil {
			return err
		}
		r.message.ResponseBody = body
	}
	return r.ask(ctx, authZRes)
}

func (r *Review) ask(ctx context.Context, method string) error {
	message, err := json.Marshal(&r.message)
	if err != nil {
		return err
	}
	for _, plugin := range r.plugins {
		if err := plugin.ask(ctx, method, message); err != nil {
			return err
		}
	}
	return nil
}

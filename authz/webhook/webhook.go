// Package webhook is the authorizer that asks an outside service, with Kubernetes' SubjectAccessReview.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"al.essio.dev/pkg/shellescape"
	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/internal/span"
)

const (
	cacheSize = 8192
	maxKey    = 2 << 10 // a longer question is not cached, which bounds the cache's memory
	maxReply  = 1 << 20
	maxReason = 1 << 10
)

// Authorizer asks one webhook. It is safe for concurrent use.
type Authorizer struct {
	name, url  string
	transport  http.RoundTripper
	timeout    time.Duration
	onFailure  authz.Decision
	conditions expression.Conditions

	cache                          *lru.Cache[string, verdict]
	authorizedTTL, unauthorizedTTL time.Duration
}

type verdict struct {
	decision authz.Decision
	reason   string
	expires  time.Time
}

// New reads the files that c names, and connects to nothing. Its errors are of type [authz.FieldError].
func New(name string, c Config) (*Authorizer, error) {
	var faults authz.Faults
	c.check(&faults)
	w := &Authorizer{
		name: name, url: c.URL, transport: c.transport(&faults), timeout: cmp.Or(c.Timeout, defaultTimeout), onFailure: authz.Deny,
		authorizedTTL:   ttl(c.CacheAuthorizedRequests, c.AuthorizedTTL, defaultAuthorizedTTL),
		unauthorizedTTL: ttl(c.CacheUnauthorizedRequests, c.UnauthorizedTTL, defaultUnauthorizedTTL),
	}
	if c.FailurePolicy == "NoOpinion" {
		w.onFailure = authz.NoOpinion
	}
	w.cache, _ = lru.New[string, verdict](cacheSize) // fails only for a size below 1
	if len(c.MatchConditions) > 0 {
		env, err := environment()
		if err != nil {
			return nil, err
		}
		w.conditions = expression.CompileConditions(env, c.MatchConditions, &faults)
	}
	if err := faults.Err(); err != nil {
		return nil, err
	}
	return w, nil
}

// Authorize implements [authz.Authorizer]. The webhook is only ever told an object's real name.
func (w *Authorizer) Authorize(ctx context.Context, a authz.Attributes) (authz.Decision, string, error) {
	// Only questions that met the conditions are in the cache, so it can go first.
	key := keyOf(a)
	if known, ok := w.cache.Get(key); ok && !a.Unresolved && time.Now().Before(known.expires) {
		return known.decision, known.reason, nil
	}
	question := specOf(a)
	matches, err := w.conditions.Match(map[string]any{"request": expression.Value(question)})
	switch {
	case !matches && err == nil:
		return authz.NoOpinion, "", nil
	case a.Unresolved:
		return authz.Deny, "", authz.ErrUnresolved
	case err != nil:
		return w.fail(ctx, w.onFailure, err)
	}
	answer, err := w.ask(ctx, question)
	switch {
	case err != nil:
		return w.fail(ctx, w.onFailure, err)
	case answer.Allowed && answer.Denied:
		return w.fail(ctx, authz.Deny, errors.New("the reply says both allowed and denied"))
	}
	v, keep := w.verdictOf(answer)
	if keep > 0 && len(key) <= maxKey {
		v.expires = time.Now().Add(keep)
		w.cache.Add(key, v)
	}
	return v.decision, v.reason, nil
}

// keyOf puts each part's length before it, so that no two questions share a key.
func keyOf(a authz.Attributes) string {
	key := make([]byte, 0, 256)
	for _, parts := range [][]string{{a.User.Name, a.Namespace, a.Verb, a.Resource, a.Subresource, a.Name, a.Path}, a.User.Groups} {
		for _, part := range parts {
			key = append(binary.AppendUvarint(key, uint64(len(part))), part...)
		}
	}
	return string(key)
}

func (w *Authorizer) verdictOf(answer *status) (v verdict, keep time.Duration) {
	v.decision = authz.NoOpinion
	keep = w.unauthorizedTTL
	switch {
	case answer.Allowed:
		v.decision = authz.Allow
		v.reason = "allowed by "
		keep = w.authorizedTTL
	case answer.Denied:
		v.decision = authz.Deny
		v.reason = "denied by "
	case answer.Reason == "":
		return v, keep
	}
	v.reason += fmt.Sprintf("webhook %q", w.name)
	if answer.Reason != "" {
		v.reason += shellescape.StripUnsafe(fmt.Sprintf(": %.*s", maxReason, answer.Reason))
	}
	return v, keep
}

func (w *Authorizer) fail(ctx context.Context, decision authz.Decision, err error) (authz.Decision, string, error) {
	if ctx.Err() == nil { // a caller who left is no fault of the webhook's
		failures, _ := otel.Meter(span.Scope).Int64Counter("dockgate.webhook.failures", // fails only on a bad name
			metric.WithDescription("Questions that an authorization webhook failed to answer."))
		failures.Add(ctx, 1, metric.WithAttributes(attribute.String("webhook", w.name)))
	}
	return decision, fmt.Sprintf("webhook %q failed", w.name), fmt.Errorf("webhook %q: %w", w.name, err)
}

func (w *Authorizer) ask(ctx context.Context, question *spec) (*status, error) {
	body, err := json.Marshal(review{APIVersion: "authorization.k8s.io/v1", Kind: "SubjectAccessReview", Spec: question})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"dockgate"},
		"Idempotency-Key": nil, // not sent; it lets the transport try again if a kept connection has died
	}
	span.Inject(ctx, request.Header)
	reply, err := w.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	body, err = io.ReadAll(io.LimitReader(reply.Body, maxReply+1))
	switch {
	case err != nil:
		return nil, err
	case reply.StatusCode/100 != 2:
		return nil, fmt.Errorf("the reply is HTTP %d: %.200q", reply.StatusCode, body)
	case len(body) > maxReply:
		return nil, fmt.Errorf("the reply is larger than the limit of %d bytes", maxReply)
	}
	answer := statusOf(body)
	if answer == nil {
		return nil, fmt.Errorf("the reply is not a SubjectAccessReview with a status: %.200q", body)
	}
	return answer, nil
}

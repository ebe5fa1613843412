package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/authz/webhook"
)

const allowed, refused = `{"status": {"allowed": true}}`, `{"status": {"allowed": false}}`

var question = authz.Attributes{
	User: authz.User{Name: "alice", Groups: []string{"dev", authz.Authenticated}}, Namespace: "a",
	Verb: "get", Resource: "containers", Subresource: "logs", Name: "web",
}

type server struct {
	*httptest.Server
	calls, connections atomic.Int32
}

func replying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func start(t testing.TB, config webhook.Config, handler http.HandlerFunc) (*webhook.Authorizer, *server) {
	t.Helper()
	s := &server{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		handler(w, r)
	}))
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	s.Start()
	t.Cleanup(s.Close)
	config.URL = s.URL
	authorizer, err := webhook.New("hook", config)
	if err != nil {
		t.Fatal(err)
	}
	return authorizer, s
}

func expect(t testing.TB, w authz.Authorizer, a authz.Attributes, want authz.Decision) {
	t.Helper()
	if got, _, err := w.Authorize(t.Context(), a); got != want || err != nil {
		t.Fatalf("%+v: got %v, %v; want %v", a, got, err, want)
	}
}

func conditions(expressions ...string) (config webhook.Config) {
	for _, text := range expressions {
		config.MatchConditions = append(config.MatchConditions, expression.Named{Expression: text})
	}
	return config
}

func TestTheWireIsSubjectAccessReviewWithTheTrace(t *testing.T) {
	otel.SetTextMapPropagator(propagation.TraceContext{})
	ctx := trace.ContextWithSpanContext(t.Context(), trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}, SpanID: trace.SpanID{1}}))
	seen := make(chan string, 1)
	w, _ := start(t, webhook.Config{}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen <- fmt.Sprintf("%.5s %s", r.Header.Get("Traceparent"), body)
		replying(allowed)(w, r)
	})
	const head = `00-ab {"apiVersion":"authorization.k8s.io/v1","kind":"SubjectAccessReview","metadata":{},"spec":`
	const tail = `,"status":{"allowed":false}}`
	for want, a := range map[string]authz.Attributes{
		`{"user":"alice","groups":["dev","system:authenticated"],"resourceAttributes":{"namespace":"a","verb":"get","resource":"containers","subresource":"logs","name":"web"}}`: question,

		`{"user":"bob","resourceAttributes":{"verb":"list","resource":"images"}}`: {User: authz.User{Name: "bob"}, Verb: "list", Resource: "images"},
		`{"user":"bob","nonResourceAttributes":{"path":"/info","verb":"get"}}`:    {User: authz.User{Name: "bob"}, Verb: "get", Path: "/info"},
	} {
		if _, _, err := w.Authorize(ctx, a); err != nil {
			t.Fatal(err)
		}
		if got := <-seen; got != head+want+tail {
			t.Errorf("got  %s\nwant %s", got, head+want+tail)
		}
	}
}

func TestRepliesBecomeDecisions(t *testing.T) {
	for reply, want := range map[string]string{
		allowed:                                 `Allow allowed by webhook "hook" false`,
		refused:                                 "NoOpinion  false",
		`{"status": {"reason": "not on call"}}`: `NoOpinion webhook "hook": not on call false`,
		`{"status": {"denied": true, "reason": "no\u001b\n"}}`: `Deny denied by webhook "hook": no false`,
		`{"status": {"allowed": true, "denied": true}}`:        `Deny webhook "hook" failed true`,
	} {
		w, _ := start(t, webhook.Config{FailurePolicy: "NoOpinion"}, replying(reply))
		decision, reason, err := w.Authorize(t.Context(), question)
		if got := fmt.Sprintf("%v %s %v", decision, reason, err != nil); got != want {
			t.Errorf("%s: got %q, want %q", reply, got, want)
		}
	}
}

func TestFailuresNeverAllowAreCountedAndAreNotCached(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	_, elsewhere := start(t, webhook.Config{}, replying(allowed))
	faults := map[string]http.HandlerFunc{
		"HTTP 500":                  func(w http.ResponseWriter, _ *http.Request) { http.Error(w, allowed, http.StatusInternalServerError) },
		"HTTP 307":                  http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP,
		"not a SubjectAccessReview": replying(`{"result": true}`),
		`with a status: "<html>"`:   replying("<html>"),
		`"Status`:                   replying(`{"Status": {"allowed": true}}`),
		`"Allowed`:                  replying(`{"status": {"allowed": false, "Allowed": true}}`),
		"larger than the limit":     replying(allowed + strings.Repeat(" ", 1<<20)),
		"deadline exceeded": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	}
	for want, fault := range faults {
		for failurePolicy, decision := range map[string]authz.Decision{"": authz.Deny, "NoOpinion": authz.NoOpinion} {
			config := webhook.Config{FailurePolicy: failurePolicy}
			if want == "deadline exceeded" {
				config.Timeout = 20 * time.Millisecond
			}
			w, _ := start(t, config, fault)
			for range 2 {
				if got, _, err := w.Authorize(t.Context(), question); got != decision || err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%s: got %v, %v", want, got, err)
				}
			}
		}
	}
	var metrics metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &metrics); err != nil {
		t.Fatal(err)
	}
	counter := metrics.ScopeMetrics[0].Metrics[0]
	if n := counter.Data.(metricdata.Sum[int64]).DataPoints[0].Value; counter.Name != "dockgate.webhook.failures" || n != int64(4*len(faults)) || elsewhere.calls.Load() != 0 {
		t.Errorf("%s is %d, and %d redirects were followed", counter.Name, n, elsewhere.calls.Load())
	}
}

func TestEachKindOfVerdictHasItsOwnTime(t *testing.T) {
	for i, c := range []struct {
		config webhook.Config
		reply  string
		calls  int32
	}{
		{webhook.Config{UnauthorizedTTL: 1, CacheUnauthorizedRequests: new(false)}, allowed, 1},
		{webhook.Config{AuthorizedTTL: 1, CacheAuthorizedRequests: new(false)}, refused, 1},
		{webhook.Config{AuthorizedTTL: 1}, allowed, 2},
		{webhook.Config{UnauthorizedTTL: 1}, refused, 2},
		{webhook.Config{CacheAuthorizedRequests: new(false)}, allowed, 2},
		{webhook.Config{CacheUnauthorizedRequests: new(false)}, refused, 2},
	} {
		w, s := start(t, c.config, replying(c.reply))
		for range 2 {
			expect(t, w, question, map[string]authz.Decision{allowed: authz.Allow, refused: authz.NoOpinion}[c.reply])
			time.Sleep(time.Microsecond)
		}
		if s.calls.Load() != c.calls {
			t.Errorf("case %d: %d calls", i, s.calls.Load())
		}
	}
}

func TestDifferentQuestionsShareAConnectionButNoVerdict(t *testing.T) {
	w, s := start(t, webhook.Config{}, replying(allowed))
	changes := []func(*authz.Attributes){
		func(*authz.Attributes) {},
		func(a *authz.Attributes) { a.User.Name = "bob" },
		func(a *authz.Attributes) { a.User.Groups = []string{"dev" + authz.Authenticated} },
		func(a *authz.Attributes) { a.Namespace = "" },
		func(a *authz.Attributes) { a.Verb = "list" },
		func(a *authz.Attributes) { a.Resource = "services" },
		func(a *authz.Attributes) { a.Subresource, a.Name = "log", "sweb" },
		func(a *authz.Attributes) { a.Name = strings.Repeat("x", 10_000) }, // too long to keep
	}
	for range 2 {
		for _, change := range changes {
			a := question
			change(&a)
			expect(t, w, a, authz.Allow)
		}
	}
	if int(s.calls.Load()) != len(changes)+1 || s.connections.Load() != 1 {
		t.Errorf("%d calls on %d connections", s.calls.Load(), s.connections.Load())
	}
	s.CloseClientConnections()
	expect(t, w, authz.Attributes{Verb: "get", Path: "/info"}, authz.Allow)
}

func TestTheWebhookIsNeverToldAnUnresolvedName(t *testing.T) {
	const name, verb = "request.resourceAttributes.name", "request.resourceAttributes.verb"
	typed := question
	typed.Unresolved = true
	for _, c := range []struct {
		conditions []string
		needsName  bool
		resolved   authz.Decision
	}{
		{nil, true, authz.Allow},
		{[]string{verb + " == 'get'"}, true, authz.Allow},
		{[]string{name + " == 'db'"}, true, authz.NoOpinion},
		{[]string{"!has(" + name + ")"}, true, authz.NoOpinion},
		{[]string{"request.resourceAttributes.?name.orValue('') == 'web'"}, true, authz.Allow},
		{[]string{name + " == 'web'", verb + " == 'delete'"}, false, authz.NoOpinion},
		{[]string{name + " == 'web' && has(request.nonResourceAttributes)"}, false, authz.NoOpinion},
	} {
		w, s := start(t, conditions(c.conditions...), replying(allowed))
		for range 2 { // the second time, the same text is in the cache as a real name
			calls := s.calls.Load()
			if got, _, err := w.Authorize(t.Context(), typed); errors.Is(err, authz.ErrUnresolved) != c.needsName || got == authz.Allow || s.calls.Load() != calls {
				t.Errorf("%v: got %v, %v", c.conditions, got, err)
			}
			expect(t, w, question, c.resolved)
		}
	}
}

func TestConditionsHaveEveryFieldThatKubernetesGivesThem(t *testing.T) {
	w, _ := start(t, conditions("request.uid == '' && !('scopes' in request.extra) && request.resourceAttributes.version == request.resourceAttributes.group"), replying(allowed))
	expect(t, w, question, authz.Allow)
}

func TestAConditionThatFailsFollowsTheFailurePolicy(t *testing.T) {
	w, s := start(t, conditions("request.groups[5] == 'x'"), replying(allowed))
	if got, _, err := w.Authorize(t.Context(), question); got != authz.Deny || err == nil || s.calls.Load() != 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestASocketTakesThePlaceOfTheHost(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	s := &httptest.Server{Listener: listener, Config: &http.Server{Handler: replying(allowed), ReadHeaderTimeout: time.Minute}}
	s.Start()
	defer s.Close()
	w, err := webhook.New("hook", webhook.Config{URL: "http://localhost/review", Socket: socket})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, w, question, authz.Allow)
}

func TestBadSettingsNameTheirField(t *testing.T) {
	const secure = "https://opa.example.com"
	for want, config := range map[string]webhook.Config{
		"url: must be a URL":            {},
		"url: plain http":               {URL: "http://opa.example.com"},
		"url: must not hold":            {URL: "https://a:b@opa.example.com"},
		"url: must be https":            {URL: "http://localhost", CAFile: "x"},
		"timeout:":                      {URL: secure, Timeout: time.Minute},
		"failurePolicy:":                {URL: secure, FailurePolicy: "Allow"},
		"caFile: webhook.go holds no":   {URL: secure, CAFile: "webhook.go"},
		"certFile: give both":           {URL: secure, KeyFile: "x"},
		"subjectAccessReviewVersion:":   {URL: secure, SubjectAccessReviewVersion: "v1beta1"},
		"matchConditions[0].expression": {URL: secure, MatchConditions: conditions("request.usr == ''").MatchConditions},
	} {
		if _, err := webhook.New("hook", config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func BenchmarkCachedVerdict(b *testing.B) {
	w, s := start(b, conditions("request.user != 'system:dockgate'"), replying(allowed))
	b.ReportAllocs()
	for b.Loop() {
		if decision, _, _ := w.Authorize(context.Background(), question); decision != authz.Allow {
			b.Fatal(decision)
		}
	}
	if s.calls.Load() != 1 {
		b.Fatalf("%d calls", s.calls.Load())
	}
}

package integration

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"dockgate/integration/testbed"
)

// otlpReceiver is OpenTelemetry's trace service, and keeps what it is sent.
type otlpReceiver struct {
	collector.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []*otlp.Span
	text  string
}

func (o *otlpReceiver) Export(_ context.Context, batch *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text += batch.String()
	for _, resource := range batch.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			o.spans = append(o.spans, scope.Spans...)
		}
	}
	slices.SortFunc(o.spans, func(a, b *otlp.Span) int { return cmp.Compare(a.StartTimeUnixNano, b.StartTimeUnixNano) })
	return &collector.ExportTraceServiceResponse{}, nil
}

// listen returns the endpoint of a receiver of one protocol.
func (o *otlpReceiver) listen(t *testing.T, protocol string) string {
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testbed.Check(t, err)
		server := grpc.NewServer()
		collector.RegisterTraceServiceServer(server, o)
		go server.Serve(listener) //nolint:errcheck // A failure shows as missing spans.
		t.Cleanup(server.Stop)
		return "http://" + listener.Addr().String()
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var batch collector.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &batch) != nil {
			t.Errorf("not an OTLP export: %s %s", r.Method, r.URL)
		}
		_, _ = o.Export(r.Context(), &batch) // It never fails.
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// tree draws the spans below parent, each with the values of some attributes.
func (o *otlpReceiver) tree(parent, indent string) (text string) {
	for _, s := range o.spans {
		if hex.EncodeToString(s.ParentSpanId) != parent {
			continue
		}
		text += indent + s.Name
		for _, key := range []string{"user.name", "dockgate.verb", "dockgate.resource", "dockgate.decision", "http.response.status_code"} {
			for _, attribute := range s.Attributes {
				if attribute.Key == key {
					text += " " + cmp.Or(attribute.Value.GetStringValue(), strconv.FormatInt(attribute.Value.GetIntValue(), 10))
				}
			}
		}
		text += "\n" + o.tree(hex.EncodeToString(s.SpanId), indent+"  ")
	}
	return text
}

func TestEachStageIsASpanInTheClientsTrace(t *testing.T) {
	t.Parallel()
	const traceID, clientSpan, secret = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", "hunter2hunter2"
	web := testbed.SharedEngine(t).Raw(t).Sleeper(t, "--network", "none")
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		var told atomic.Value
		plugin := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			told.Store(r.Header.Get("Traceparent"))
			_, _ = io.WriteString(w, `{"Implements":["authz"],"Allow":true}`)
		}))
		receiver := &otlpReceiver{}
		g := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"quotes.yaml": quotesEnv}, Env: []string{
			"OTEL_EXPORTER_OTLP_ENDPOINT=" + receiver.listen(t, protocol), "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol,
			"OTEL_SERVICE_NAME=front-door", "DOCKGATE_AUTHORIZATION_PLUGINS=" + plugin,
		}})
		ops := g.AddUser(t, "ops", "--role", "edit", "--host-wide")
		ops.Do(t, http.MethodPost, "/containers/"+web+"/exec", `{"Cmd":["true"]}`, fmt.Sprintf("Traceparent: 00-%s-%s-01", traceID, clientSpan))
		if parent, _ := told.Load().(string); !strings.Contains(parent, traceID) || strings.Contains(parent, clientSpan) {
			t.Errorf("%s: the plugin's traceparent is %q", protocol, parent)
		}
		ops.Refused(t, secret, "create", "--env", "TOKEN="+secret, testbed.Image)
		g.Stop(t) // which sends what is queued

		receiver.mu.Lock()
		tree, all := receiver.tree(clientSpan, ""), receiver.text
		receiver.mu.Unlock()
		t.Log("\n" + tree)
		if !containsEvery(tree, "POST /containers/{*}/exec ops create containers/exec allow 201\n", "\n  authorizer rbac ops create containers/exec Allow\n",
			"\n  admission allow\n", " look-up system:dockgate", "\n  plugin ", "\n  daemon 201\n") {
			t.Errorf("%s: the trace is wrong", protocol)
		}
		if !containsEvery(all, "front-door", "POST /containers/create", "admission policies", "TOKEN=REDACTED") || strings.Contains(all, secret) {
			t.Errorf("%s: want the CLI's refusal, without its secret, in %s", protocol, all)
		}
	}
}

func TestADeadCollectorNeverSlowsARequest(t *testing.T) {
	t.Parallel()
	testbed.Require(t)
	silent, err := net.Listen("tcp", "127.0.0.1:"+testbed.Port()) // takes connections, and never answers
	testbed.Check(t, err)
	defer func() { testbed.Check(t, silent.Close()) }()
	echo := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Traceparent")) }))
	g := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + echo, Env: []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + silent.Addr().String(), "OTEL_EXPORTER_OTLP_TIMEOUT=600000", "OTEL_BSP_EXPORT_TIMEOUT=600000",
		"OTEL_BSP_MAX_QUEUE_SIZE=4", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=2",
	}})
	admin := g.Admin(t)
	const trace, parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-", "00f067aa0ba902b7"
	for range 100 { // far more spans than the queue holds: a request that waited would outlast the test's patience
		if reply := admin.Do(t, http.MethodGet, "/_ping", "", "Traceparent: "+trace+parent+"-01"); !strings.HasPrefix(reply.Body, trace) || strings.Contains(reply.Body, parent) {
			t.Fatalf("the daemon's traceparent is %v", reply)
		}
	}
	if result := g.Stop(t); result.Code != 0 { // and so would a stop that waited
		t.Errorf("stopped with %v", result)
	}
}

package telemetry

import (
	"net/http"
	"strings"
	"testing"
)

func TestTracingFollowsTheStandardVariables(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 " // never dialled: no span is made
	for variables, want := range map[string]string{
		"":                                       "off",
		"SERVICE_NAME=gate":                      "off",
		endpoint:                                 "on",
		endpoint + "EXPORTER_OTLP_PROTOCOL=grpc": "on",
		endpoint + "TRACES_EXPORTER=none":        "off",
		endpoint + "SDK_DISABLED=TRUE":           "off",
		"TRACES_EXPORTER=zipkin":                 "must be otlp or none",
		"EXPORTER_OTLP_ENDPOINT=localhost:4317":  "must be a URL",
		endpoint + "EXPORTER_OTLP_PROTOCOL=http": "must be http/protobuf or grpc",
	} {
		t.Run(variables, func(t *testing.T) {
			for variable := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv("OTEL_"+name, value)
			}
			got := "off"
			if tracing, err := StartTracing(t.Context(), "test"); err != nil {
				got = err.Error()
			} else if tracing != nil {
				got = "on"
				tracing.Stop()
			}
			if !strings.Contains(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestTheClientsTraceIDIsKnownWithTracingOff(t *testing.T) {
	const id = "4bf92f3577b34da6a3ce929d0e0e4736"
	for header, want := range map[string]string{"00-" + id + "-00f067aa0ba902b7-01": id, "nonsense": "", "": ""} {
		if got := TraceID(t.Context(), http.Header{"Traceparent": {header}}); got != want {
			t.Errorf("%q: got %q, want %q", header, got, want)
		}
	}
}

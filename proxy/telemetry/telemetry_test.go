package telemetry

import (
	"log"
	"net/http"
	"strings"
	"testing"
)

func TestTracingFollowsTheStandardVariables(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 " // never dialled: no span is made
	for _, c := range []struct {
		variables string
		on        bool
		warning   string
	}{
		{"", false, ""},
		{"SERVICE_NAME=gate", false, ""},
		{endpoint, true, ""},
		{endpoint + "EXPORTER_OTLP_PROTOCOL=GRPC", true, ""},
		{endpoint + "TRACES_EXPORTER=none", false, ""},
		{endpoint + "SDK_DISABLED=TRUE", false, ""},
		{endpoint + "SDK_DISABLED=yes", true, "OTEL_SDK_DISABLED"},
		{"TRACES_EXPORTER=console", false, "OTEL_TRACES_EXPORTER"},
		{"TRACES_EXPORTER=console,otlp", true, "OTEL_TRACES_EXPORTER"},
		{"LOGS_EXPORTER=otlp", false, "OTEL_LOGS_EXPORTER"},
		{"EXPORTER_OTLP_ENDPOINT=localhost:4317", false, "OTEL_EXPORTER_OTLP_ENDPOINT"},
		{endpoint + "EXPORTER_OTLP_PROTOCOL=http/json", true, "OTEL_EXPORTER_OTLP_PROTOCOL"},
		{endpoint + "PROPAGATORS=b3", true, "OTEL_PROPAGATORS"},
		{endpoint + "RESOURCE_ATTRIBUTES=team", true, "OTEL_RESOURCE_ATTRIBUTES"},
		{endpoint + "TRACES_SAMPLER=xray", true, "unsupported sampler"},
		{endpoint + "BSP_MAX_QUEUE_SIZE=-1", true, "OTEL_BSP_MAX_QUEUE_SIZE"},
		{endpoint + "BSP_MAX_QUEUE_SIZE=99999999999999", true, "OTEL_BSP_MAX_QUEUE_SIZE"},
		{endpoint + "BSP_MAX_EXPORT_BATCH_SIZE=-1", true, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"},
	} {
		t.Run(c.variables, func(t *testing.T) {
			for variable := range strings.FieldsSeq(c.variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv("OTEL_"+name, value)
			}
			var logged strings.Builder
			defer log.SetOutput(log.Writer())
			log.SetOutput(&logged)
			tracing := StartTracing(t.Context(), "test")
			if tracing != nil {
				tracing.Stop()
			}
			if on := tracing != nil; on != c.on {
				t.Errorf("tracing is on: got %v, want %v", on, c.on)
			}
			if got := logged.String(); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
				t.Errorf("logged %q, want %q", got, c.warning)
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

package telemetry

import (
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// maxQueued bounds the queue of spans, which is allocated whole at the start.
const maxQueued = 1 << 20

// valueSet is the values of one variable that the gateway supports.
type valueSet struct {
	description string
	contains    func(value string) bool
}

func oneOf(values ...string) valueSet {
	return valueSet{strings.Join(values, ", "), func(value string) bool { return slices.Contains(values, value) }}
}

func upTo(limit int) valueSet {
	return valueSet{"a whole number from 1 to " + strconv.Itoa(limit), func(value string) bool {
		number, err := strconv.Atoi(value)
		return err == nil && number >= 1 && number <= limit
	}}
}

var (
	protocols = oneOf("http/protobuf", "grpc")
	endpoints = valueSet{"a URL, such as http://localhost:4318", func(value string) bool {
		_, err := url.Parse(value)
		return err == nil && strings.Contains(value, "://")
	}}
)

// supported lists the variables that the gateway reads itself, and those of which the SDK would
// pass over a wrong value in silence, or not survive it. The SDK reports the others.
var supported = map[string]valueSet{
	"OTEL_SDK_DISABLED":                  oneOf("true", "false"),
	"OTEL_TRACES_EXPORTER":               oneOf("otlp", "none"),
	"OTEL_METRICS_EXPORTER":              oneOf("none"),
	"OTEL_LOGS_EXPORTER":                 oneOf("none"),
	"OTEL_PROPAGATORS":                   oneOf("tracecontext"),
	"OTEL_EXPORTER_OTLP_ENDPOINT":        endpoints,
	"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoints,
	"OTEL_EXPORTER_OTLP_PROTOCOL":        protocols,
	"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocols,
	"OTEL_EXPORTER_OTLP_COMPRESSION":     oneOf("gzip", "none"),
	"OTEL_BSP_MAX_QUEUE_SIZE":            upTo(maxQueued),
	"OTEL_BSP_MAX_EXPORT_BATCH_SIZE":     upTo(maxQueued),
	"OTEL_BSP_SCHEDULE_DELAY":            upTo(24 * 60 * 60 * 1000),
}

// variable is the value of an OpenTelemetry variable, whose letter case does not count.
func variable(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// dropUnsupported warns of each value that the gateway cannot follow, and takes it out of the
// environment, where the SDK would read it. The OpenTelemetry specification asks for this, as
// the variables are often set for every program of a host.
func dropUnsupported() {
	for name, values := range supported {
		value := variable(name)
		if value == "" || values.contains(value) {
			continue
		}
		slog.Warn("ignoring an unsupported value", "variable", name, "supported", values.description)
		// Of a list such as "otlp,console", the supported item stays.
		items := strings.Split(strings.ReplaceAll(value, " ", ""), ",")
		if i := slices.IndexFunc(items, values.contains); i >= 0 {
			_ = os.Setenv(name, items[i]) // only a malformed name fails
		} else {
			_ = os.Unsetenv(name)
		}
	}
}

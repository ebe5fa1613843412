package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// tenPolicies are ten copies of a CEL policy that looks at several fields, and passes.
func tenPolicies() string {
	var text strings.Builder
	for i := range 10 {
		fmt.Fprintf(&text, `---
kind: ValidatingAdmissionPolicy
metadata: {name: rule%[1]d}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers]}]}
  validations: [{expression: "object.Image.startsWith('busybox') && object.HostConfig.Memory >= 0 && !('banned%[1]d' in object.Labels)"}]
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: rule%[1]d}
spec: {policyName: rule%[1]d, validationActions: [Deny]}
`, i)
	}
	return text.String()
}

// BenchmarkFeature times calls through a gateway with one feature on, beside one with none.
func BenchmarkFeature(b *testing.B) {
	s := theSite(b)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"apiVersion":"authorization.k8s.io/v1","kind":"SubjectAccessReview","status":{"allowed":false}}`)
	}))
	defer webhook.Close()
	features := []struct {
		name    string
		options testbed.GatewayOptions
	}{
		{"none", testbed.GatewayOptions{}},
		{"plugin", testbed.GatewayOptions{Args: []string{"--authorization-plugin", testbed.NewPlugin(b, nil).Name}}},
		{"webhook", testbed.GatewayOptions{Policy: map[string]string{"chain.yaml": fmt.Sprintf(
			"kind: AuthorizationConfiguration\nauthorizers: [{type: Webhook, name: hook, webhook: {url: %q}}, {type: RBAC, name: rbac}]", webhook.URL)}}},
		{"10 CEL policies", testbed.GatewayOptions{Policy: map[string]string{"rules.yaml": tenPolicies()}}},
		{"tracing", testbed.GatewayOptions{Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}}},
	}
	header, gates := "case", []*gateway{}
	for _, feature := range features {
		feature.options.Engine = s.engine
		header, gates = header+"\t"+feature.name, append(gates, newGateway(b, feature.options))
	}
	report := table{header}
	defer report.print(b)
	call := func(c *testbed.Client, method, path, body string) {
		if reply := c.Do(b, method, path, body); reply.Status >= http.StatusMultipleChoices {
			b.Fatal(reply)
		}
	}
	for _, scope := range [][2]string{{"host", "editor"}, {"namespace", "member"}} {
		for _, c := range []struct {
			name string
			work func(*testbed.Client)
		}{
			{"inspect", func(c *testbed.Client) { call(c, "GET", "/containers/web/json", "") }},
			{"create-remove", func(c *testbed.Client) {
				call(c, "POST", "/containers/create?name=brief", `{"Image":"busybox","Cmd":["true"]}`)
				call(c, "DELETE", "/containers/brief", "")
			}},
			{"run", func(c *testbed.Client) { c.Docker(b, "run", "--rm", testbed.Image, "true") }},
		} {
			b.Run(scope[0]+"/"+c.name, func(*testing.B) {
				times := interleave(len(gates), func(i int) float64 {
					return milliseconds(shortTurn, func() { c.work(gates[i].clients[scope[1]][0]) }, func() {})
				})
				row := fmt.Sprintf("%s/%s\t%.2f ms", scope[0], c.name, middle(times[0]))
				for _, with := range times[1:] {
					row += fmt.Sprintf("\t%.2f", median(func(round int) float64 { return with[round] / times[0][round] }))
				}
				report.add("%s", row)
			})
		}
	}
}

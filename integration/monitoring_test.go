package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func plainGet(t *testing.T, url string) (status int, body string) {
	t.Helper()
	reply, err := http.Get(url) //nolint:gosec // a listener that the test started
	testbed.Check(t, err)
	data, err := io.ReadAll(reply.Body)
	testbed.Check(t, err)
	testbed.Check(t, reply.Body.Close())
	return reply.StatusCode, string(data)
}

func TestMetricsCountWhatHappensWithBoundedLabels(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + testbed.Port()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_METRICS_LISTEN=" + address}})
	var page string
	await := func(lines ...string) {
		t.Helper()
		defer func() {
			if t.Failed() {
				t.Log(page)
			}
		}()
		testbed.Eventually(t, strings.Join(lines, ", "), func() bool {
			_, page = plainGet(t, "http://"+address+"/metrics")
			return containsEvery(page, lines...)
		})
	}
	name := testbed.Name("private")
	ci := g.AddUser(t, name, "--role", "view", "--host-wide", "--ttl", "1h")
	ci.Docker(t, "ps")
	ci.Refused(t, "forbidden", "volume", "create", name)
	ci.Do(t, strings.ToUpper(name), "/"+name, "")
	events := ci.Command("events").Start(t)
	await("dockgate_open_streams 1\n",
		`dockgate_decisions_total{decision="allow",resource="containers",verb="list"} 1`,
		`dockgate_decisions_total{decision="forbid",resource="volumes",verb="create"} 1`,
		`dockgate_decisions_total{decision="invalid",resource="",verb=""} 1`,
		`http_server_request_duration_seconds_count{http_request_method="GET",http_response_status_code="200",http_route="/containers/json"} 1`,
		`dockgate_certificate_expiry_timestamp_seconds{certificate="server"}`,
		fmt.Sprintf(`dockgate_certificate_expiry_timestamp_seconds{certificate="user"} %g`, float64(ci.TLS.Certificates[0].Leaf.NotAfter.Unix())),
		"dockgate_audit_failures_total 0\n")
	events.Kill()

	failing := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "Activate") {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, `{"Implements":["authz"]}`)
	}))
	g.WritePolicy(t, "chain.yaml", fmt.Sprintf(`kind: AuthorizationConfiguration
authorizers:
- {type: Webhook, name: down, webhook: {url: "https://127.0.0.1:%s", timeout: 1s, failurePolicy: NoOpinion}}
- {type: RBAC, name: rbac}
plugins: [{name: %q}]
`, testbed.Port(), failing))
	ci.Do(t, http.MethodGet, "/containers/json", "")
	testbed.Check(t, os.WriteFile(g.PolicyFile("broken.yaml"), []byte("kind: Rolle"), 0o600))
	await("dockgate_open_streams 0\n", "dockgate_webhook_failures_total{", "dockgate_plugin_failures_total{",
		`dockgate_reloads_total{result="success",target="policy"}`, `dockgate_reloads_total{result="failure",target="policy"}`)
	if strings.Contains(strings.ToLower(page), name) {
		t.Errorf("a client's text became a label:\n%s", page)
	}
}

func TestReadinessFollowsTheDaemon(t *testing.T) {
	t.Parallel()
	socket := testbed.SharedEngine(t).Socket
	link, address := testbed.Files(t, nil)+"/docker.sock", "127.0.0.1:"+testbed.Port()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + link, Env: []string{"DOCKGATE_METRICS_LISTEN=" + address}})
	expect := func(path string, want int) {
		t.Helper()
		testbed.Eventually(t, fmt.Sprint(path, " answers ", want), func() bool {
			status, _ := plainGet(t, "http://"+address+path)
			return status == want
		})
	}
	expect("/readyz", http.StatusServiceUnavailable)
	expect("/healthz", http.StatusOK)
	testbed.Check(t, os.Symlink(socket, link))
	expect("/readyz", http.StatusOK)
	expect("/containers/json", http.StatusNotFound)

	// What a container sees once the daemon has made its socket anew.
	stale := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + link + ".old", Env: []string{"DOCKGATE_METRICS_LISTEN=127.0.0.2:9376"}})
	old, err := net.ListenUnix("unix", &net.UnixAddr{Name: link + ".old"})
	testbed.Check(t, err)
	old.SetUnlinkOnClose(false)
	testbed.Check(t, old.Close())
	if status, _ := plainGet(t, "http://127.0.0.2:9376/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("with a stale socket /readyz answers %d", status)
	}
	stale.Process.WaitFor(t, "goes stale when the daemon restarts")

	stream, err := g.Admin(t).HTTP.Get("https://" + g.Addr + "/events?until=99999999999") // one with no end would be cut at once
	testbed.Check(t, err)
	g.Process.Signal(t, os.Interrupt)
	expect("/readyz", http.StatusServiceUnavailable) // while the stream drains
	expect("/healthz", http.StatusOK)
	testbed.Check(t, stream.Body.Close())
	g.Process.Wait(t)
}

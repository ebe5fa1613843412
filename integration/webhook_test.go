package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func startOPA(t *testing.T, address string, flags ...string) *testbed.Process {
	t.Helper()
	args := append([]string{"run", "--server", "--skip-version-check", "--addr", address, testbed.RepoFile("configs/webhook/dockgate.rego")}, flags...)
	opa := testbed.Command(testbed.Tool(t, "opa"), args...).Start(t)
	opa.Until(t, "OPA listens", func() bool { return testbed.Listening(address) })
	return opa
}

func TestWebhookExampleWithOPA(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + testbed.Port()
	opa := startOPA(t, address)
	example, err := os.ReadFile(testbed.RepoFile("configs/webhook/authorization.yaml"))
	testbed.Check(t, err)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"chain.yaml": strings.NewReplacer("127.0.0.1:8181", address, "timeout: 2s", "timeout: 30s").Replace(string(example))}})
	alice := gate.AddUser(t, "alice", "--role", "edit", "--host-wide")
	bob := gate.AddUser(t, "bob", "--role", "edit", "--host-wide", "--group", "sre")
	carol := gate.AddUser(t, "carol", "--role", "none", "--host-wide", "--group", "on-call")

	// No opinion leaves it to the roles; an allow needs none.
	production := testbed.Name("prod-db")
	id := bob.Docker(t, "create", "--name", production, testbed.Image)
	carol.Docker(t, "logs", production)
	carol.Refused(t, "cannot create", "create", testbed.Image)

	// A denial beats the roles, and OPA hears the real name of an ID.
	alice.Refused(t, `denied by webhook "opa": production containers are for the group sre`, "rm", id[:12])
	gate.Engine.NeverSaw(t, "DELETE", id[:12])

	// While OPA is down, cached verdicts and questions that do not match it still pass.
	opa.Kill()
	carol.Docker(t, "logs", production)
	bob.Docker(t, "volume", "ls")
	bob.Refused(t, `webhook "opa" failed`, "rm", production)
	gate.Engine.NeverSaw(t, "DELETE", id[:12])
	startOPA(t, address)
	bob.Docker(t, "rm", production)
}

func TestWebhookOverMutualTLSHearsTheLookUps(t *testing.T) {
	t.Parallel()
	pki, address := testbed.NewPKI(t), "127.0.0.1:"+testbed.Port()
	server, client := pki.Server(t, "127.0.0.1"), pki.Client(t, "dockgate")
	opa := startOPA(t, address, "--authentication", "tls", "--set", "decision_logs.console=true", "--tls-ca-cert-file", filepath.Join(server, "ca.pem"),
		"--tls-cert-file", filepath.Join(server, "cert.pem"), "--tls-private-key-file", filepath.Join(server, "key.pem"))
	chain := func(files string) string {
		return fmt.Sprintf("kind: AuthorizationConfiguration\nauthorizers:\n- {type: Webhook, name: opa, webhook: {url: 'https://%s/v0/data/dockgate/review', timeout: 30s, %s}}\n", address, files)
	}
	trust, identity := "caFile: "+client+"/ca.pem", fmt.Sprintf("certFile: %s/cert.pem, keyFile: %[1]s/key.pem", client)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"chain.yaml": chain(trust + ", " + identity)}})
	carol := gate.AddUser(t, "carol", "--role", "none", "--host-wide", "--group", "on-call")
	expect := func(path string, want int) {
		t.Helper()
		if reply := carol.Do(t, "GET", path, ""); reply.Status != want {
			t.Errorf("%s: got %v, want %d", path, reply, want)
		}
	}
	expect("/containers/json", http.StatusOK)
	expect("/volumes", http.StatusForbidden)
	expect("/containers/"+testbed.Name("absent")+"/json", http.StatusNotFound)
	opa.WaitFor(t, `"user":"system:dockgate"`)

	// Either side must trust the other. A reload also empties the cache.
	for _, half := range []string{trust, identity} {
		gate.WritePolicy(t, "chain.yaml", chain(half))
		expect("/containers/json", http.StatusInternalServerError)
	}
}

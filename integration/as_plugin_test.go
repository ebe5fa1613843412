package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

const anonymousAdmin = `
kind: ClusterRoleBinding
metadata: {name: local-socket}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: "system:anonymous"}]
`

const quotesEnvironment = `
kind: ValidatingAdmissionPolicy
metadata: {name: quote}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers]}]}
  validations: [{expression: "false", messageExpression: "object.Env[0]"}]
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: quote}
spec: {policyName: quote, validationActions: [Deny]}
`

func TestAsAPluginOfTheDaemon(t *testing.T) {
	t.Parallel()
	name, socket := testbed.Name("dockgate"), filepath.Join(testbed.Files(t, nil), "docker.sock")
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + socket, Stopped: true, Policy: map[string]string{"local.yaml": anonymousAdmin}})
	gate.Process = gate.Command("plugin", "/run/docker/plugins/"+name+".sock").WithEnv("DOCKGATE_WORKLOAD_DIR=" + socketDir(t)).Start(t)
	gate.Process.WaitFor(t, "serving as a plugin")
	// The daemon trusts dockgate's CA, and another that dockgate does not.
	recorder, outside := testbed.NewPlugin(t, allowAll), testbed.NewPKI(t)
	stranger := outside.Client(t, "stranger", "system:masters")
	testbed.Command("sh", "-c", `cat ca.pem "$0/pki/ca.pem" >both.pem`, gate.Dir).In(stranger).OK(t)
	engine := testbed.NewEngine(t, testbed.EngineOptions{PKI: outside, Flags: []string{
		"--host", "unix://" + socket, "--tlscacert", stranger + "/both.pem", "--authorization-plugin", recorder.Name, "--authorization-plugin", name,
	}})
	direct := func(c *testbed.Client) *testbed.Client {
		testbed.Command("cp", stranger+"/ca.pem", c.CertDir).OK(t)
		return testbed.NewClient(t, "tcp://"+engine.TLSAddr, c.CertDir)
	}
	admin, local := direct(gate.Admin(t)), engine.Raw(t)
	dev := direct(gate.AddUser(t, "dev", "--role", "edit", "--host-wide"))
	viewer := direct(gate.AddUser(t, "viewer", "--role", "view", "--host-wide"))
	box, root := dev.Sleeper(t, "--network", "none"), admin.Sleeper(t, "--network", "none", "--privileged")

	t.Run("the chain and admission decide", func(t *testing.T) {
		dev.Docker(t, "exec", box, "true")
		dev.Refused(t, "authorization denied by plugin "+name+": ", "create", "--name", "refused", "--privileged", testbed.Image)
		dev.Refused(t, "privileged", "exec", root, "true")
		viewer.Docker(t, "ps")
		viewer.Refused(t, `User "viewer" cannot delete resource "containers"`, "rm", "--force", box)
		if reply := admin.Do(t, "GET", "/containers/refused/json", ""); reply.Status != http.StatusNotFound {
			t.Errorf("the refused container: %v", reply)
		}
	})
	t.Run("what would need rewriting is refused", func(t *testing.T) {
		viewer.Refused(t, "cannot blank environment values", "container", "inspect", box)
		direct(gate.AddUser(t, "alice")).Refused(t, "cannot map names", "ps")
		dev.Refused(t, "`dockgate serve` can mount a socket", "create", "-v", socketBind, testbed.Image)

		shared, public := testbed.Files(t, map[string]string{"sub/file": ""}), testbed.Files(t, nil)
		gate.Run(t, "grant", "dev", "use", "hostpaths", shared)
		gate.Run(t, "grant", "dev", "use", "hostpaths/readonly", public)
		dev.Docker(t, "create", "-v", shared+":/data", testbed.Image)
		dev.Refused(t, "cannot keep a bind", "create", "-v", shared+"/sub:/data", testbed.Image)
		dev.Refused(t, "cannot keep a bind", "create", "-v", public+":/data:ro", testbed.Image)
		dev.Docker(t, "create", "--mount", "type=bind,src="+public+",dst=/data,readonly,bind-recursive=disabled", testbed.Image)

		build := dev.Command("build", testbed.Files(t, map[string]string{"Dockerfile": "FROM scratch\nLABEL a=b"})).WithEnv("DOCKER_BUILDKIT=0")
		build.Fails(t, "unchecked-build")
		if reply := dev.Do(t, "POST", "/grpc", ""); !strings.Contains(reply.Body, "unchecked-build") {
			t.Errorf("BuildKit's tunnel: %v", reply)
		}
		if reply := dev.Do(t, "POST", "/build/cancel?id=anothers", ""); !strings.Contains(reply.Body, "unchecked-build") {
			t.Errorf("cancelling anyone's build: %v", reply)
		}
		gate.Run(t, "grant", "dev", "use", "privileges", "unchecked-build")
		build.OK(t)

		prefix := admin.Docker(t, "inspect", "--format", "{{slice .Id 0 6}}", root)
		id := dev.Docker(t, "create", "--name", prefix, testbed.Image)
		dev.Refused(t, "use the full ID "+id, "diff", prefix)
		dev.Docker(t, "diff", id)
	})
	t.Run("what cannot be seen is refused", func(t *testing.T) {
		padded := strings.Repeat(" ", 1<<20) + `{"Image":"busybox","HostConfig":{"Privileged":true}}`
		const form = "Content-Type: application/x-www-form-urlencoded\r\n"
		for _, c := range []struct{ path, headers, body, want string }{
			{"/containers/create", "Content-Type: application/json\r\n", padded, "denied by plugin"}, // patched engines show it
			{"/auth", "Content-Type: application/json\r\n", "{}", "withholds"},
			{"/images/create?fromImage=busybox", form, "fromImage=127.0.0.1:1/x", "withheld"},
			{"/images/create?fromSrc=-", form + "Content-Type: application/x-tar\r\n", "fromImage=127.0.0.1:1/x", "a form that overrides"},
			{"/images/create?fromSrc=-", "Content-Type: application/x-tar\r\n", "tar", "dockgate grant dev use privileges\n"},
		} {
			conn := dev.Dial(t)
			go func() { // the daemon may answer before it has read it all
				_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: docker\r\n%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", c.path, c.headers, len(c.body), c.body)
			}()
			reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
			testbed.Check(t, err)
			var refusal struct{ Message string }
			testbed.Check(t, json.NewDecoder(reply.Body).Decode(&refusal))
			testbed.Check(t, reply.Body.Close())
			if reply.StatusCode != http.StatusForbidden || !strings.Contains(refusal.Message+"\n", c.want) {
				t.Errorf("%s: got %s: %s", c.path, reply.Status, refusal.Message)
			}
		}
		dev.Docker(t, "cp", testbed.Files(t, map[string]string{"file": "text"})+"/file", box+":/tmp")
	})
	t.Run("a login needs the right to every registry", func(t *testing.T) {
		registry := testbed.NewRegistry(t, map[string]string{"u": "secret"})
		registry.Login(t, admin, "u")
		dev.Command("login", "--username", "u", "--password-stdin", registry.Host).WithStdin("secret").Fails(t, "dockgate grant dev use privileges local-registry")
		gate.Run(t, "grant", "dev", "use", "privileges", "local-registry")
		registry.Login(t, dev, "u")
	})
	t.Run("a webhook's denial of one name holds", func(t *testing.T) {
		webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			question, _ := io.ReadAll(r.Body)
			denied := bytes.Contains(question, []byte(`"env","name":"`+box)) || bytes.Contains(question, []byte("banned.test"))
			_, _ = fmt.Fprintf(w, `{"status":{"denied":%t}}`, denied)
		}))
		defer webhook.Close()
		chain := gate.PolicyFile("chain.yaml")
		testbed.Check(t, os.WriteFile(chain, fmt.Appendf(nil, "kind: AuthorizationConfiguration\nauthorizers: [{type: Webhook, webhook: {url: %q}}, {type: RBAC}]", webhook.URL), 0o600))
		defer func() { testbed.Check(t, os.Remove(chain)) }()
		dev.Docker(t, "container", "inspect", root)
		if reply := dev.Do(t, "GET", "/containers/"+box+"/json", ""); !strings.Contains(reply.Body, "cannot blank environment values") {
			t.Errorf("an environment that the webhook denies: %.200v", reply)
		}
		if reply := dev.Do(t, "POST", "/auth", "{}"); !strings.Contains(reply.Body, "decides by name") {
			t.Errorf("a login to what may be a denied registry: %v", reply)
		}
	})
	t.Run("certificates are verified again", func(t *testing.T) {
		testbed.NewClient(t, "tcp://"+engine.TLSAddr, stranger).Refused(t, "Unauthorized", "ps")
		gate.Run(t, "user", "revoke", "viewer")
		testbed.Eventually(t, "the revocation", func() bool { return strings.Contains(viewer.Do(t, "GET", "/_ping", "").Body, "Unauthorized") })
	})
	t.Run("the local socket has only what it is granted", func(t *testing.T) {
		local.Docker(t, "ps")
		testbed.Check(t, os.Remove(gate.PolicyFile("local.yaml")))
		testbed.Eventually(t, "the removal to count", func() bool { return local.Try(t, "ps").Code != 0 })
		local.Refused(t, "dockgate grant system:anonymous list containers", "ps")
		gate.Run(t, "grant", "system:anonymous", "list", "containers")
		local.Docker(t, "ps")
		dev.Docker(t, "exec", box, "true") // whose look-ups come over that socket

		replayed := 0
		for _, call := range recorder.Calls("/containers/" + box + "/json") {
			var message struct{ RequestHeaders map[string]string }
			testbed.Check(t, json.Unmarshal([]byte(call.Raw), &message))
			if ticket := message.RequestHeaders["X-Dockgate-Lookup"]; ticket != "" {
				replayed++
				if reply := local.Do(t, "GET", call.RequestURI, "", "X-Dockgate-Lookup: "+ticket); reply.Status != http.StatusForbidden {
					t.Errorf("a look-up's ticket worked twice: %v", reply)
				}
			}
		}
		if replayed == 0 {
			t.Error("no look-up was made")
		}
	})
	t.Run("the log of refusals hides secrets and cannot be flooded", func(t *testing.T) {
		testbed.Check(t, os.WriteFile(gate.PolicyFile("quote.yaml"), []byte(quotesEnvironment), 0o600))
		gate.Process.Until(t, "log the refusal", func() bool { // earlier ones may have used up the burst
			dev.Refused(t, "hunter2-secret", "create", "--env", "A=hunter2-secret", testbed.Image)
			return strings.Contains(gate.Process.Stderr(), "A=REDACTED")
		})
		for range 200 {
			local.Do(t, "GET", "/images/json", "")
		}
		log := gate.Process.Stderr()
		if lines := strings.Count(log, "/images/json"); lines == 200 || strings.Contains(log, "hunter2") {
			t.Errorf("%d lines for 200 refusals in:\n%s", lines, log)
		}
	})
}

package integration

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
)

// awaitEvent returns the first event that matches. An event may follow its reply by a moment.
func awaitEvent(t *testing.T, log func() string, what string, matches func(*audit.Event) bool) (found *audit.Event) {
	t.Helper()
	testbed.Eventually(t, "the audit log has "+what, func() bool {
		for e, err := range audit.Read(strings.NewReader(log())) {
			if err == nil && matches(e) {
				found = e
				return true
			}
		}
		return false
	})
	return found
}

func ended(verb, resource string) func(*audit.Event) bool {
	return func(e *audit.Event) bool {
		return e.Stage == audit.ResponseComplete && e.Verb == verb && e.ObjectRef.FullResource() == resource
	}
}

// quotesEnv is a policy that puts a secret in its refusal.
const quotesEnv = `kind: ValidatingAdmissionPolicy
metadata: {name: no-tokens}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers]}]}
  validations:
  - expression: "!object.Env.exists(e, e.startsWith('TOKEN='))"
    messageExpression: "'remove ' + object.Env[0]"
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-tokens}
spec: {policyName: no-tokens, validationActions: [Deny]}
`

func TestAuditSaysWhoDidWhatAndKeepsNoSecrets(t *testing.T) {
	t.Parallel()
	const secret, traceID = "hunter2hunter2", "4bf92f3577b34da6a3ce929d0e0e4736"
	g := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"quotes.yaml": quotesEnv}})
	ops, ci := g.AddUser(t, "ops", hostWideAdmin...), g.AddUser(t, "ci", "--role", "view", "--host-wide")
	ci.Docker(t, "ps")
	ci.Docker(t, "image", "inspect", testbed.Image)
	ci.Refused(t, "No such", "container", "inspect", testbed.Name("missing"))
	if log := g.Stdout(); log != "" {
		t.Errorf("plain reads were audited: %s", log)
	}

	web := ops.Sleeper(t, "--network", "none", "--cap-add", "NET_ADMIN", "--env", "A="+secret)
	ops.Docker(t, "exec", "--env", "B="+secret, web, "echo", "hello")
	ops.Docker(t, "logs", web)
	ops.Refused(t, "remove TOKEN="+secret, "create", "--env", "TOKEN="+secret, testbed.Image)
	g.AddUser(t, "dev", "--role", "edit", "--host-wide").Refused(t, "forbidden", "create", "--privileged", "--pid", "host", testbed.Image)
	ci.Refused(t, "forbidden", "commit", "--change", "ENV C="+secret, web)
	ci.Command("build", "--build-arg", "D="+secret, "-").WithEnv("DOCKER_BUILDKIT=0").WithStdin("FROM scratch").Fails(t, "forbidden")
	ci.Refused(t, "forbidden", "import", "https://me:"+secret+"@files.invalid/a.tar")
	ci.Do(t, http.MethodDelete, "/containers/"+web, "", "Traceparent: 00-"+traceID+"-00f067aa0ba902b7-01", "X-Registry-Auth: "+secret)

	refusal := awaitEvent(t, g.Stdout, "the refusal", ended("delete", "containers"))
	if !refusal.Refused() || refusal.ResponseStatus.Code != http.StatusForbidden || refusal.TraceID != traceID || refusal.User.Username != "ci" ||
		refusal.Questions[0].Decision != audit.Forbid {
		t.Errorf("refusal: %+v", refusal)
	}
	create := awaitEvent(t, g.Stdout, "the create", ended("create", "containers"))
	serial := fmt.Sprintf("%X", ops.TLS.Certificates[0].Leaf.SerialNumber.Bytes())
	if create.Refused() || create.ObjectRef.Name != web || create.ResponseStatus.Code != http.StatusCreated || create.SourceIPs[0] != "127.0.0.1" ||
		!slices.Equal(create.User.Extra[audit.SerialKey], []string{serial}) || !slices.Contains(create.Privileges(), "capabilities:NET_ADMIN") ||
		!strings.Contains(create.Annotations[audit.ReasonKey], "cluster-admin") {
		t.Errorf("create: %+v", create)
	}
	awaitEvent(t, g.Stdout, "the command", func(e *audit.Event) bool {
		return slices.Equal(e.Command, []string{"echo", "hello"}) && e.ObjectRef.Name == web
	})
	tooMuch := awaitEvent(t, g.Stdout, "the refused privileges", func(e *audit.Event) bool { return e.User.Username == "dev" })
	if reason := tooMuch.Annotations[audit.ReasonKey]; !containsEvery(reason, `"privileged"`, `"host-pid"`) || strings.Contains(reason, "dockgate grant") {
		t.Errorf("the reason is %q", reason)
	}
	awaitEvent(t, g.Stdout, "the end of the exec", func(e *audit.Event) bool { return e.Stream && ended("create", "containers/exec")(e) })
	awaitEvent(t, g.Stdout, "the read of logs", ended("get", "containers/logs"))
	awaitEvent(t, g.Stdout, "the policy's refusal", func(e *audit.Event) bool { return strings.Contains(e.ResponseStatus.Message, "remove TOKEN=REDACTED") })
	if log := g.Stdout() + g.Log(); strings.Contains(log, secret) {
		t.Errorf("a secret was logged:\n%s", log)
	}
	table := g.Command("audit", "--user", "ops", "--resource", "containers/exec", "-").WithStdin(g.Stdout()).OK(t)
	if !containsEvery(table, "echo hello", "started", "ended 101") {
		t.Errorf("the table is:\n%s", table)
	}
	t.Log("\n" + g.Command("audit", "-").WithStdin(g.Stdout()).OK(t))
}

func containsEvery(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func TestAStreamIsAuditedAtItsStartAndItsEnd(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Args: []string{"--audit-reads"}})
	user := g.AddUser(t, "ops", hostWideAdmin...)
	exec, _ := openEcho(t, user, g.Admin(t).Sleeper(t, "--network", "none"))
	start := awaitEvent(t, g.Stdout, "the start", func(e *audit.Event) bool { return e.Stream && e.ObjectRef.Subresource == "exec" })
	if strings.Count(g.Stdout(), start.AuditID) != 1 || start.Stage != audit.RequestReceived {
		t.Errorf("an open stream has these events:\n%s", g.Stdout())
	}
	g.Run(t, "user", "revoke", "ops")
	exec.Wait(t)
	awaitEvent(t, g.Stdout, "the end", func(e *audit.Event) bool { return e.AuditID == start.AuditID && e.Stage == audit.ResponseComplete })
	awaitEvent(t, g.Stdout, "a plain read", ended("get", "containers"))
}

func TestTheAuditFileRotatesAndNothingHappensOffTheRecord(t *testing.T) {
	t.Parallel()
	testbed.Require(t)
	path := filepath.Join(testbed.Files(t, nil), "audit.log")
	g := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_AUDIT_LOG=" + path}})
	admin := g.Admin(t)
	follower := g.Command("audit", "--follow").Start(t)
	write := func() {
		t.Helper()
		volume := testbed.Name("audited")
		admin.Docker(t, "volume", "rm", "--force", volume)
		follower.WaitFor(t, volume)
		awaitEvent(t, func() string { return textOf(path) }, "the removal's end", ended("delete", "volumes"))
		if log, err := os.ReadFile(path); err != nil || strings.Count(string(log), "\n") != 2 || !strings.Contains(string(log), volume) {
			t.Errorf("want only the two events of %s: %v\n%s", volume, err, log)
		}
	}
	hangUp := func(outcome string) {
		t.Helper()
		before := strings.Count(g.Log(), outcome)
		g.Process.Signal(t, syscall.SIGHUP)
		g.Process.Until(t, outcome, func() bool { return strings.Count(g.Log(), outcome) > before })
	}
	write()
	testbed.Check(t, os.Rename(path, path+".1"))
	hangUp("reloaded audit log")
	write()

	testbed.Check(t, errors.Join(os.Rename(path, path+".2"), os.Symlink("/dev/full", path)))
	hangUp("reloaded audit log")
	volume := testbed.Name("unrecorded")
	admin.Refused(t, "cannot write its audit log", "volume", "create", volume)
	admin.Docker(t, "ps")
	g.Process.WaitFor(t, "no space left on device")

	testbed.Check(t, errors.Join(os.Remove(path), os.Symlink("gone/audit.log", path)))
	hangUp("cannot reload audit log")
	admin.Refused(t, "cannot write its audit log", "volume", "create", volume)
	g.Engine.NeverSaw(t, volume)
	testbed.Check(t, os.Remove(path))
	write()
}

func TestAGatewayOutlivesTheReaderOfItsAuditLog(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	reader, writer, err := os.Pipe()
	testbed.Check(t, err)
	serve := g.Command("serve")
	serve.Stdout = writer
	serve.Start(t).WaitFor(t, "serving")
	testbed.Check(t, errors.Join(reader.Close(), writer.Close()))
	g.Admin(t).Refused(t, "cannot write its audit log", "volume", "create", testbed.Name("unrecorded"))
	g.Admin(t).Docker(t, "ps")
}

func TestAuditUsesTheNamesThatANamespaceKnows(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	user := g.AddUser(t, testbed.Name("tenant"))
	user.Docker(t, "volume", "create", "data")
	user.Docker(t, "volume", "rm", "data")
	user.Refused(t, "no such volume", "volume", "rm", "data")
	for _, code := range []int{http.StatusCreated, http.StatusNoContent, http.StatusNotFound} {
		e := awaitEvent(t, g.Stdout, http.StatusText(code), func(e *audit.Event) bool { return e.User.Username == user.Name && e.ResponseStatus.Code == code })
		if want := (audit.ObjectRef{Resource: "volumes", Namespace: user.Name, Name: "data"}); e.ObjectRef != want || e.Refused() || e.Questions[0].Namespace != user.Name {
			t.Errorf("got %+v", e)
		}
	}
	g.Run(t, "grant", user.Name, "use", "hostimages", testbed.Image)
	user.Docker(t, "create", "--network", "none", testbed.Image)
	given := user.Docker(t, "ps", "--all", "--format", "{{.Names}}")
	awaitEvent(t, g.Stdout, "the create, under the name that the gateway gave", func(e *audit.Event) bool {
		return e.User.Username == user.Name && ended("create", "containers")(e) && e.ObjectRef.Name == given
	})
}

func TestAuditNamesAnObjectThatWasAddressedByID(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	admin := g.Admin(t) // for whom no check needs a name
	long, short, network, image := testbed.Name("box"), testbed.Name("box"), testbed.Name("net"), testbed.Name("app")+":1"
	imageID := admin.Command("import", "--message", image, "-", image).WithStdin(strings.Repeat("\x00", 1024)).OK(t)
	admin.Docker(t, "rm", admin.Docker(t, "create", "--name", long, testbed.Image), admin.Docker(t, "create", "--name", short, testbed.Image)[:12])
	admin.Docker(t, "network", "rm", admin.Docker(t, "network", "create", "--internal", network)[:12])
	admin.Docker(t, "rmi", strings.TrimPrefix(imageID, "sha256:")[:12])
	for _, name := range []string{long, short, network, image} {
		awaitEvent(t, g.Stdout, "the removal of "+name, func(e *audit.Event) bool { return e.Verb == "delete" && e.ObjectRef.Name == name })
	}
	box := admin.Sleeper(t, "--network", "none")
	admin.Docker(t, "exec", box, "true")
	awaitEvent(t, g.Stdout, "the exec, under its container's name", func(e *audit.Event) bool { return e.Stream && e.ObjectRef.Name == box })
}

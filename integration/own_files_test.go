package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/portforward/wire"
)

// offering is a user's docker CLI that sends the headers of connect.
type offering struct {
	tenant
	offers connectwire.Offers
}

const ownMachine = "laptop"

// offer makes the user's CLI offer these sources, which need not exist.
func offer(t *testing.T, user tenant, offers connectwire.Offers) *offering {
	t.Helper()
	config, err := json.Marshal(map[string]map[string]string{
		"HttpHeaders": {connectwire.MachineHeader: ownMachine, connectwire.BindsHeader: offers.Encode()},
	})
	testbed.Check(t, err)
	client := testbed.NewClient(t, user.Host, user.CertDir)
	client.Name = user.Name
	testbed.Check(t, os.WriteFile(filepath.Join(client.Config, "config.json"), config, 0o600))
	return &offering{tenant: tenant{client, user.prefix}, offers: offers}
}

// offerPaths offers paths of this machine.
func offerPaths(t *testing.T, user tenant, paths ...string) *offering {
	t.Helper()
	offers := connectwire.Offers{}
	for _, path := range paths {
		offers[path] = "files" + path
	}
	return offer(t, user, offers)
}

// fill opens the user's mirror, and puts a folder there by way of the daemon's own socket.
func (o *offering) fill(t *testing.T, gate *testbed.Gateway, folder string) {
	t.Helper()
	_, err := connectwire.OpenMirror(o.Dial(t), ownMachine)
	testbed.Check(t, err)
	gate.Engine.Raw(t).Docker(t, "run", "--rm", "--network", "none", "-v", mirrorsOf(t, gate, o.tenant)[0]+":/m", "-v", folder+":/from:ro",
		testbed.Image, "sh", "-c", `mkdir -p "$0" && cp -a /from/. "$0" && chmod -R a+rwX "$0"`, "/m/files"+folder)
}

func (o *offering) create(t *testing.T, machine, name string, binds ...string) testbed.Reply {
	t.Helper()
	body, err := json.Marshal(container.CreateRequest{
		Config:     &container.Config{Image: testbed.Image},
		HostConfig: &container.HostConfig{NetworkMode: "none", Binds: binds},
	})
	testbed.Check(t, err)
	return o.Do(t, "POST", "/v1.41/containers/create?name="+name, string(body),
		connectwire.MachineHeader+":"+machine, connectwire.BindsHeader+":"+o.offers.Encode())
}

// mirrorsOf lists a namespace's mirrors by their stored names.
func mirrorsOf(t *testing.T, gate *testbed.Gateway, user tenant) []string {
	t.Helper()
	return strings.Fields(gate.Engine.Raw(t).Docker(t, "volume", "ls", "-q", "--filter", "name="+user.prefix+".mirror-"))
}

func wantReply(t *testing.T, reply testbed.Reply, status int, text string) {
	t.Helper()
	if reply.Status != status || !strings.Contains(reply.Body, text) {
		t.Errorf("got %v, want %d with %q", reply, status, text)
	}
}

func wantNoMirror(t *testing.T, user *testbed.Client, machine string, status int, text string) {
	t.Helper()
	_, err := connectwire.OpenMirror(user.Dial(t), machine)
	refusal, ok := errors.AsType[*wire.Refusal](err)
	if !ok || refusal.Status != status || !strings.Contains(refusal.Message, text) {
		t.Errorf("got %v, want %d with %q", err, status, text)
	}
}

func TestCoreOwnFilesAreMountedFromTheMirror(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	project := testbed.Files(t, map[string]string{"src/main": "alice's", "app.conf": "conf"})
	alice := offerPaths(t, newTenant(t, gate, "alice"), project, project+"/src", project+"/app.conf")
	create := []string{
		"create", "--name", "app", "--network", "none", "--user", "1234", "-v", project + ":/all", "-v", project + "/src:/src", "-v", socketBind,
		"--mount", "type=bind,readonly,src=" + project + "/app.conf,dst=/app.conf", testbed.Image,
		"sh", "-c", "echo made >/src/out; cat /all/src/out /app.conf; test -S " + daemonSocket + " && ! echo >/app.conf",
	}
	if gate.Engine.Version == "20.10" {
		alice.Refused(t, "needs Docker Engine 26", create...)
		wantNoMirror(t, alice.Client, ownMachine, http.StatusBadRequest, "needs Docker Engine 26")
		wantLines(t, "mirrors", strings.Join(mirrorsOf(t, gate, alice.tenant), "\n"))
		return
	}
	alice.Docker(t, create...)
	alice.Refused(t, "has not been uploaded",
		"run", "--rm", "--network", "none", "-v", project+":/all", "-v", socketBind, testbed.Image, "true")
	alice.fill(t, gate, project)
	wantLines(t, "output", alice.Docker(t, "start", "--attach", "app"), "made", "conf")

	wantLines(t, "binds", alice.Docker(t, "inspect", "-f", `{{range .HostConfig.Binds}}{{println .}}{{end}}`, "app"),
		project+":/all", project+"/src:/src", socketBind)
	if shown := alice.Docker(t, "inspect", "app"); strings.Contains(shown, ".mirror") {
		t.Errorf("inspect shows the mirror: %s", shown)
	}
}

func TestABindThroughConnectIsTheSocketTheHostsOrTheUsersOwn(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	granted := testbed.Files(t, nil)
	const windows, localSocket, pipe = `C:\Users\a b\shop`, "/home/a/.dockgate/engine.sock", `\\.\pipe\docker_engine`
	alice := offer(t, newTenant(t, gate, "alice"), connectwire.Offers{
		granted: "files/granted", "/etc": "files/etc", windows: "files/c/Users/a b/shop", localSocket: connectwire.Socket,
		daemonSocket: "files/socket", "/unused": "files/unused",
	})
	gate.Run(t, "grant", alice.Name, "use", "hostpaths", granted)
	binds := []string{granted + ":/granted", "/etc:/own", windows + ":/win:ro", localSocket + ":/a.sock", pipe + ":/b.sock", socketBind}
	reply := alice.create(t, ownMachine, "app", binds...)
	wantReply(t, reply, http.StatusCreated, "")
	if mirrored := alice.offers.Mirrored(reply.Header); !slices.Equal(mirrored, []string{"/etc", windows}) {
		t.Errorf("mirrored: %q", mirrored)
	}

	stored := gate.Engine.Raw(t).Docker(t, "inspect", "-f", `{{range .Mounts}}{{.Destination}},{{.Type}},{{.RW}} {{end}}`, alice.prefix+"app")
	wantLines(t, "stored", stored, "/granted,bind,true", "/own,volume,true", "/win,volume,false", "/.dockgate,bind,false")
	shown := alice.Docker(t, "inspect", "-f", `{{range .Mounts}}{{println .Type .Source}}{{end}}`, "app")
	if !strings.Contains(shown, "bind "+windows) || strings.Contains(shown, "volume") {
		t.Errorf("inspect shows:\n%s", shown)
	}

	name := testbed.Name("refused")
	wantReply(t, alice.create(t, ownMachine, name, "/root:/x"), http.StatusForbidden, "does not mirror this path")
	wantReply(t, alice.create(t, ownMachine, name, "/etc:/x:rshared"), http.StatusBadRequest, "shared propagation")
	wantReply(t, alice.create(t, ownMachine, name, "/etc:/x:ro,rw"), http.StatusBadRequest, "invalid mode")
	wantReply(t, alice.create(t, "../x", name, "/etc:/x"), http.StatusBadRequest, "not a machine's name")
	for _, subpath := range []string{"state", "files/../state", "/files/etc", "files", "files/", ""} {
		alice.offers["/etc"] = subpath
		wantReply(t, alice.create(t, ownMachine, name, "/etc:/x"), http.StatusBadRequest, "not a clean path")
	}
	plain := gate.User(t, alice.Name)
	for _, source := range []string{"/home/alice/shop", "/etc", windows} {
		refusal := plain.Do(t, "POST", "/containers/create?name="+name,
			fmt.Sprintf(`{"Image":"busybox","HostConfig":{"Binds":[%q]}}`, source+":/x"))
		advice, _, _ := strings.Cut(refusal.Body, "dockgate grant")
		if !strings.Contains(advice, "read on the server") || !strings.Contains(advice, "dockgate connect") {
			t.Errorf("%s without connect: %v", source, refusal)
		}
	}
	wide := offerPaths(t, tenant{Client: gate.AddUser(t, testbed.Name("wide"), "--role", "edit", "--host-wide")}, "/etc")
	wantReply(t, wide.create(t, ownMachine, name, "/etc:/x"), http.StatusBadRequest, "is host-wide")
	wantNoMirror(t, wide.Client, ownMachine, http.StatusBadRequest, "is host-wide")
	wantNoMirror(t, gate.AddUser(t, testbed.Name("viewer"), "--role", "view"), ownMachine, http.StatusForbidden, "mirrors")
	gate.Engine.NeverSaw(t, "POST", name)
	gate.Engine.NeverSaw(t, "POST", " /mirror")
}

func TestAMirrorIsHiddenAndItsOwnersAlone(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	project := testbed.Files(t, map[string]string{"src/main": "", "secret": ""})
	alice := offerPaths(t, newTenant(t, gate, "alice"), project+"/src")
	began := fmt.Sprint(time.Now().Unix() - 1)
	alice.fill(t, gate, project)
	stored := mirrorsOf(t, gate, alice.tenant)[0]
	plain := strings.TrimPrefix(stored, alice.prefix)
	app := alice.Sleeper(t, "--network", "none", "-v", project+"/src:/src")

	mate := tenant{gate.AddUser(t, testbed.Name("mate"), "--namespace", alice.Name), alice.prefix}
	gate.Run(t, "grant", mate.Name, "use", "hostimages", testbed.Image)
	wantLines(t, "a teammate's exec", mate.Docker(t, "exec", app, "ls", "/src"), "main")
	wantLines(t, "what is inherited",
		mate.Docker(t, "run", "--rm", "--network", "none", "--volumes-from", app, testbed.Image, "ls", "/src"), "main")
	for _, user := range []tenant{alice.tenant, mate} {
		user.Refused(t, "no such volume", "volume", "inspect", plain)
		user.Refused(t, "no such volume", "volume", "rm", plain)
		user.Refused(t, "invalid characters", "volume", "create", plain)
		user.Refused(t, "invalid characters", "create", "--mount", "src="+plain+",dst=/m", testbed.Image)
	}
	// The same machine's name and path lead another user to a mirror of their own.
	offerPaths(t, mate, project+"/src").Refused(t, "has not been uploaded",
		"run", "--rm", "--network", "none", "-v", project+"/src:/src", testbed.Image, "true")
	alice.Docker(t, "volume", "prune", "--all", "--force")
	events := fmt.Sprint("/events?since=", began, "&until=", time.Now().Unix())
	for _, path := range []string{"/volumes", "/containers/json", "/system/df", events} {
		if reply := alice.Do(t, "GET", path, ""); reply.Status != http.StatusOK || strings.Contains(reply.Body, ".mirror") {
			t.Errorf("%s: %d %s", path, reply.Status, reply.Body)
		}
	}
	wantLines(t, "containers", alice.Docker(t, "ps", "--format", "{{.Names}}"), app)

	_, row, _ := strings.Cut(gate.Run(t, "namespace", "list", "--namespace", alice.Name), "\n")
	if cells := strings.Fields(row); len(cells) < 3 || cells[2] != "2" {
		t.Errorf("the two mirrors are not counted as volumes: %s", row)
	}
	gate.Run(t, "namespace", "clean", alice.Name, "--yes") // while the helper runs
	wantLines(t, "mirrors after a clean", strings.Join(mirrorsOf(t, gate, alice.tenant), "\n"))
}

func TestMirrorsAreLimitedAuditedAndEnd(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	alice := offerPaths(t, newTenant(t, gate, "alice"), "/src")
	for i := range 8 {
		wantReply(t, alice.create(t, fmt.Sprint("m", i), fmt.Sprint("app", i), "/src:/src"), http.StatusCreated, "")
	}
	wantReply(t, alice.create(t, "m8", "app8", "/src:/src"), http.StatusTooManyRequests, "limit of 8 mirrors")
	wantNoMirror(t, alice.Client, "m8", http.StatusTooManyRequests, "limit of 8 mirrors")

	// Of the mirrors last used long ago, those go that no container mounts. A newer one stays.
	testbed.Command("sh", "-c", `sed -i 's/"used":"[0-9]*/"used":"2001/' "$0"/mirrors/*.json`, gate.Dir).OK(t)
	wantReply(t, alice.create(t, "m7", "newer", "/src:/src"), http.StatusCreated, "")
	alice.Docker(t, "rm", "app2", "app3", "app4", "app5", "app6", "app7", "newer")
	gate.Stop(t)
	gate.Start(t)
	testbed.Eventually(t, "each mirror to be tended", func() bool {
		return testbed.Command("grep", "-r", `"used":"2001`, filepath.Join(gate.Dir, "mirrors")).Run(t).Code == 1
	})
	if left := mirrorsOf(t, gate, alice.tenant); len(left) != 3 {
		t.Errorf("left: %q", left)
	}

	stream, err := connectwire.OpenMirror(alice.Dial(t), "m8")
	testbed.Check(t, err)
	gate.Run(t, "user", "revoke", alice.Name)
	if _, err := io.Copy(io.Discard, stream); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the stream outlasts its user")
	}
	awaitEvent(t, gate.Stdout, "the stream", func(e *audit.Event) bool {
		return e.User.Username == alice.Name && e.ObjectRef.Resource == "mirrors" &&
			e.ResponseStatus.Code == http.StatusSwitchingProtocols
	})
}

func TestPoliciesAndPluginsSeeAMirroredBindAsItWasSent(t *testing.T) {
	t.Parallel()
	plugin := testbed.NewPlugin(t, allowAll)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{
		Args: []string{"--authorization-plugin", plugin.Name},
		Policy: map[string]string{"binds.yaml": `
kind: ValidatingAdmissionPolicy
metadata: {name: binds}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], resources: [containers]}]}
  validations: [{expression: "object.HostConfig.Binds == ['/src:/src']", message: only the source}]
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: binds}
spec: {policyName: binds, validationActions: [Deny]}`},
	})
	alice := offerPaths(t, newTenant(t, gate, "alice"), "/src", "/other")
	wantReply(t, alice.create(t, ownMachine, "other", "/other:/src"), http.StatusForbidden, "only the source")
	wantLines(t, "mirrors after a refusal", strings.Join(mirrorsOf(t, gate, alice.tenant), " "))
	wantReply(t, alice.create(t, ownMachine, "app", "/src:/src"), http.StatusCreated, "")
	if body := string(plugin.Calls("name=app")[0].RequestBody); !strings.Contains(body, "/src:/src") || strings.Contains(body, ".mirror") {
		t.Errorf("the plugin saw %s", body)
	}

	gate.WritePolicy(t, "namespaces/"+alice.Name+".yaml", "kind: Namespace\nmetadata: {name: "+alice.Name+"}\nspec: {quota: {volumes: 1}}")
	wantReply(t, alice.create(t, ownMachine, "second", "/src:/src"), http.StatusCreated, "")
	wantReply(t, alice.create(t, "desktop", "third", "/src:/src"), http.StatusForbidden, "exceed the quota")
	wantNoMirror(t, alice.Client, "desktop", http.StatusForbidden, "exceed the quota")
}

func TestPortsThroughConnectArePrivate(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	plain := newTenant(t, gate, "alice")
	granted := testbed.Port()
	gate.Run(t, "grant", plain.Name, "use", "hostports", granted)
	alice := offer(t, plain, nil)
	made := alice.Try(t, "create", "--name", "web", "-p", "80:80", "-p", granted+":81", "-p", "82", "--expose", "83", "-P", testbed.Image)
	if made.Stderr != "" {
		t.Errorf("through connect: %s", made.Stderr)
	}
	const bindings = `{{range $port, $all := .HostConfig.PortBindings}}{{range $all}}{{$port}}={{.HostIp}}:{{println .HostPort}}{{end}}{{end}}`
	wantLines(t, "stored", gate.Engine.Raw(t).Docker(t, "inspect", "-f", bindings+"{{.HostConfig.PublishAllPorts}}", plain.prefix+"web"),
		"80/tcp=127.0.0.1:", "81/tcp=127.0.0.1:", "82/tcp=127.0.0.1:", "83/tcp=127.0.0.1:", "false")
	wantLines(t, "shown", alice.Docker(t, "inspect", "-f", bindings, "web"), "80/tcp=:80", "81/tcp=:"+granted, "82/tcp=:")

	warning := strings.TrimSpace(plain.Try(t, "create", "-p", "80:80", testbed.Image).Stderr)
	if _, first, _ := strings.Cut(warning, "`"); !strings.HasPrefix(first, "dockgate connect") || strings.Contains(warning, "\n") {
		t.Errorf("without connect: %s", warning)
	}
}

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"dockgate/integration/testbed"
)

func allowAll(testbed.PluginCall) string { return "" }

// denyByName refuses a request that holds "no-request", and a reply that holds "no-reply".
func denyByName(c testbed.PluginCall) string {
	if strings.Contains(c.RequestURI+string(c.RequestBody), "no-request") || strings.Contains(string(c.ResponseBody), "no-reply") {
		return "not in " + c.Phase
	}
	return ""
}

func TestPluginsGetTheMessagesThatTheDaemonSends(t *testing.T) {
	t.Parallel()
	recorder, pki := testbed.NewPlugin(t, denyByName), testbed.NewPKI(t)
	engine := testbed.NewEngine(t, testbed.EngineOptions{PKI: pki, Flags: []string{"--authorization-plugin", recorder.Name}})
	server, certificate := pki.Server(t, "127.0.0.1"), pki.Client(t, "alice")
	gate := testbed.NewGateway(t, testbed.GatewayOptions{
		Args:   []string{"--authorization-plugin", recorder.Name, "--tls-cert", server + "/cert.pem", "--tls-key", server + "/key.pem", "--tls-client-ca", server + "/ca.pem"},
		Policy: map[string]string{"all.yaml": "kind: AuthorizationConfiguration\nauthorizers: [{type: AlwaysAllow}]"},
	})
	name := testbed.Name("wire")
	record := func(address string) (replies []string, messages []map[string]any) {
		alice, before := testbed.NewClient(t, "tcp://"+address, certificate), len(recorder.Calls("/v1.41/"))
		for _, c := range [][3]string{
			{"POST", "/networks/create", `{"Name":"no-request"}`},
			{"POST", "/volumes/create", `{"Name":"` + name + `", "Labels":{"a":"no-reply"}}`},
			{"GET", "/volumes/" + name, ""},
			{"DELETE", "/volumes/" + name + "?force=a%20b", ""},
			{"GET", "/volumes/" + name, ""},
			{"GET", "/containers/json?filters=%7B%22name%22%3A%5B%22" + name + "%22%5D%7D", ""},
			{"POST", "/auth", `{"username":"u","password":"hunter2","serveraddress":"127.0.0.1:1"}`},
		} {
			reply := alice.Do(t, c[0], "/v1.41"+c[1], c[2], "X-Registry-Auth: hunter2", "X-Custom: kept")
			replies = append(replies, reply.String())
		}
		// Two engines made these volumes, at two times.
		particular := regexp.MustCompile(`"(CreatedAt|Mountpoint)":"[^"]*"`)
		for _, call := range recorder.Calls("/v1.41/")[before:] {
			message := map[string]any{"phase": call.Phase}
			testbed.Check(t, json.Unmarshal([]byte(call.Raw), &message))
			if message["ResponseBody"] != nil {
				message["ResponseBody"] = particular.ReplaceAllString(string(call.ResponseBody), "")
			}
			messages = append(messages, message)
		}
		return replies, messages
	}
	wantReplies, want := record(engine.TLSAddr)
	gotReplies, got := record(gate.Addr)
	if diff := cmp.Diff(want, got) + cmp.Diff(wantReplies, gotReplies); diff != "" || len(want) != 13 {
		t.Errorf("of %d messages, the daemon's (-) and the gateway's (+) differ:\n%s", len(want), diff)
	}
}

func TestPluginsEachHaveAVeto(t *testing.T) {
	t.Parallel()
	first, second, third := testbed.NewPlugin(t, allowAll), testbed.NewPlugin(t, denyByName), testbed.NewPlugin(t, allowAll)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_AUTHORIZATION_PLUGINS=" + first.Name + "," + second.Name + "," + third.Name}})
	admin := gate.Admin(t)

	t.Run("in order, and over system:masters", func(t *testing.T) {
		name := testbed.Name("no-request")
		admin.Refused(t, "authorization denied by plugin "+second.Name+": not in AuthZReq", "volume", "rm", name)
		gate.Engine.NeverSaw(t, name)
		if len(first.Calls(name)) != 1 || len(third.Calls(name)) != 0 {
			t.Errorf("the first plugin got %v and the third %v", first.Calls(name), third.Calls(name))
		}
	})
	t.Run("after the authorizers", func(t *testing.T) {
		name := testbed.Name("data")
		gate.AddUser(t, testbed.Name("viewer"), "--role", "view", "--host-wide").Refused(t, "cannot delete", "volume", "rm", name)
		if calls := first.Calls(name); len(calls) > 0 {
			t.Errorf("the plugin got %v", calls)
		}
	})
	t.Run("on the request as the user sent it", func(t *testing.T) {
		user := gate.AddUser(t, testbed.Name("alice"))
		name := testbed.Name("data")
		user.Docker(t, "volume", "create", name)
		user.Docker(t, "volume", "rm", name)
		if calls := third.Calls("/volumes/" + name); len(calls) != 2 || calls[0].User != user.Name {
			t.Errorf("the plugin got %v", calls)
		}
	})
	t.Run("on a long chunked reply", func(t *testing.T) {
		name := testbed.Name("long")
		gate.Engine.Raw(t).Do(t, "POST", "/volumes/create", fmt.Sprintf(`{"Name":%q,"Labels":{"a":%q,"z":"no-reply"}}`, name, strings.Repeat("x", 100<<10)))
		defer gate.Engine.Raw(t).Docker(t, "volume", "rm", name)
		if reply := admin.Do(t, "GET", "/volumes/"+name, ""); reply.Status != http.StatusForbidden || !strings.Contains(reply.Body, "not in AuthZRes") {
			t.Errorf("got %v", reply)
		}
	})
	t.Run("on a large chunked request", func(t *testing.T) {
		name := testbed.Name("no-request")
		body := strings.Repeat(" ", 2<<20) + `{"Name":"` + name + `"}`
		reply, err := admin.HTTP.Post(admin.URL("/volumes/create"), "application/json", io.MultiReader(strings.NewReader(body)))
		testbed.Check(t, err)
		testbed.Check(t, reply.Body.Close())
		if reply.StatusCode != http.StatusForbidden {
			t.Errorf("got %s", reply.Status)
		}
	})
}

func TestPluginsHoldNoStreamOrHugeCopyBack(t *testing.T) {
	t.Parallel()
	recorder := testbed.NewPlugin(t, allowAll)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Args: []string{"--authorization-plugin", recorder.Name}})
	admin := gate.Admin(t)
	box := admin.Sleeper(t, "--network", "none")

	events := admin.Command("events", "--filter", "container="+box).Start(t)
	events.Until(t, "an exec's end", func() bool { // the first may come before the stream is open
		if got := admin.Command("exec", "-i", box, "cat").WithStdin("through").OK(t); got != "through" {
			t.Errorf("exec printed %q", got)
		}
		return strings.Contains(events.Stdout(), "exec_die")
	})

	size, before := strconv.FormatInt(testbed.Huge(), 10), peakMemoryMiB(t, gate.Process)
	admin.Docker(t, "exec", box, "truncate", "-s", size, "/zeros")
	other := admin.Sleeper(t, "--network", "none") // the daemon locks a container for each copy
	testbed.Command("bash", "-o", "pipefail", "-c", `docker cp "$0:/zeros" - | docker cp - "$1:/tmp"`, box, other).WithEnv(admin.Env()...).OK(t)
	if got := admin.Docker(t, "exec", other, "stat", "-c", "%s", "/tmp/zeros"); got != size {
		t.Errorf("the copy has %s bytes", got)
	}
	if grew := peakMemoryMiB(t, gate.Process) - before; grew > testbed.FlatMiB() {
		t.Errorf("the gateway's peak memory grew by %d MiB", grew)
	}
	for _, call := range append(recorder.Calls("/archive"), recorder.Calls("/events")...) {
		if len(call.RequestBody)+len(call.ResponseBody) > 0 || call.RequestMethod == "GET" && call.Phase != "AuthZReq" {
			t.Errorf("the plugin got %.300s", call.Raw)
		}
	}
}

func TestPluginsComeAndGoWithoutARestart(t *testing.T) {
	t.Parallel()
	// The plugin asks the daemon, through the gateway, about every volume that is to be removed.
	var own atomic.Pointer[testbed.Client]
	guard := testbed.NewPlugin(t, func(c testbed.PluginCall) string {
		if c.RequestMethod != "DELETE" || c.Phase != "AuthZReq" {
			return ""
		}
		if strings.Contains(own.Load().Do(t, "GET", c.RequestURI, "").Body, "precious") {
			return "it is precious"
		}
		return ""
	})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	admin, volume := gate.Admin(t), testbed.Name("data")
	own.Store(gate.AddUser(t, "plugin:guard", "--role", "view", "--host-wide"))
	admin.Docker(t, "volume", "create", "--label", "precious", volume)

	gate.WritePolicy(t, "plugins.yaml", "kind: AuthorizationConfiguration\nplugins: [{name: "+guard.Name+", identity: 'plugin:guard', timeout: 1m}]")
	admin.Refused(t, "it is precious", "volume", "rm", volume)
	if calls := guard.Calls(volume); len(calls) != 1 || calls[0].User != "admin" || calls[0].UserAuthNMethod != "TLS" {
		t.Errorf("the plugin got %v", calls)
	}

	guard.Stop()
	admin.Refused(t, "plugin "+guard.Name+" failed with error: AuthZPlugin.AuthZReq: ", "volume", "inspect", volume)
	gate.Command("doctor").Fails(t, "FAIL  plugin        "+guard.Name)
	guard.Start(t)
	admin.Docker(t, "volume", "inspect", volume)
	gate.Run(t, "doctor")

	gate.WritePolicy(t, "plugins.yaml", "kind: AuthorizationConfiguration\nplugins: []")
	admin.Docker(t, "volume", "rm", volume)
}

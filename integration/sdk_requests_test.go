package integration

import (
	"archive/tar"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"dockgate/integration/testbed"
)

func TestCoreRequestsOfSDKsPass(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "cgroups, which an update needs")
	gate := testbed.SharedGateway(t)
	scripts, err := filepath.Glob("testdata/sdk/*.txt")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no requests: %v", err)
	}
	var files strings.Builder
	archive := tar.NewWriter(&files)
	testbed.Check(t, archive.AddFS(fstest.MapFS{"file": {Data: []byte("text"), Mode: 0o644}}))
	testbed.Check(t, archive.Close())
	image := gate.Engine.Raw(t).Do(t, "GET", "/images/"+testbed.Image+"/get", "").Body
	archives := map[string]string{"{files}": files.String(), "{image}": image}

	for _, script := range scripts {
		t.Run(filepath.Base(script)+" host-wide", func(t *testing.T) {
			t.Parallel()
			replaySDK(t, hostWideEditor(t, gate), script, archives)
		})
		t.Run(filepath.Base(script)+" in a namespace", func(t *testing.T) {
			t.Parallel()
			user := gate.AddUser(t, testbed.Name("sdk"))
			user.Command("load").WithStdin(image).OK(t)
			replaySDK(t, user, script, archives)
		})
	}
}

// replaySDK sends the requests of a file in testdata/sdk, each of which must succeed.
func replaySDK(t *testing.T, client *testbed.Client, script string, archives map[string]string) {
	text, err := os.ReadFile(script)
	testbed.Check(t, err)
	var latest struct{ ID string }
	for line := range strings.Lines(strings.ReplaceAll(string(text), "@", testbed.Name("sdk"))) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		line = strings.ReplaceAll(strings.TrimSpace(line), "{id}", latest.ID)
		words := append(strings.SplitN(line, " ", 4), "", "")
		method, target, contentType, body := words[0], words[1], strings.TrimPrefix(words[2], "-"), words[3]
		if archive, isArchive := archives[body]; isArchive {
			body = archive
		}
		reply := client.Do(t, method, target, body, "Content-Type: "+contentType)
		if reply.Status >= http.StatusMultipleChoices || strings.Contains(reply.Body, `"errorDetail"`) {
			t.Fatalf("%s\ngot %v", line, reply)
		}
		_ = json.Unmarshal([]byte(reply.Body), &latest) // most replies have no Id
	}
}

func TestCoreDaemonAndPluginsGetOnlyWhatAnEngineReads(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "gateway that can open a test's plugin")
	plugin := testbed.NewPlugin(t, func(testbed.PluginCall) string { return "" })
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_AUTHORIZATION_PLUGINS=" + plugin.Name}})
	user := hostWideEditor(t, gate)
	name, unread := testbed.Name("first"), testbed.Name("unread")

	reply := user.Do(t, "POST", "/containers/create?name="+name+"&name="+unread+"&nextyear="+unread,
		`{"Image":"busybox","id":"`+unread+`","Binds":["/:/`+unread+`"],"HostConfig":{}}`)
	if reply.Status != http.StatusCreated {
		t.Fatal(reply)
	}
	defer user.Docker(t, "rm", name)
	if len(gate.Engine.Saw("POST", "/containers/create?name="+name)) != 1 {
		t.Error("the daemon did not get the first name")
	}
	gate.Engine.NeverSaw(t, unread)
	calls := plugin.Calls(name)
	if len(calls) == 0 {
		t.Error("the plugin was not asked")
	}
	for _, call := range calls {
		if strings.Contains(call.RequestURI+string(call.RequestBody), unread) {
			t.Errorf("the plugin was shown %s %s", call.RequestURI, call.RequestBody)
		}
	}

	// A client of a newer API may mean the parameter, so a write does not go ahead without it.
	reply = user.Do(t, "DELETE", "/v1.99/containers/"+name+"?dry-run=1", "")
	if reply.Status != http.StatusForbidden || !strings.Contains(reply.Body, "unknown-fields") {
		t.Error(reply)
	}
	gate.Engine.NeverSaw(t, "DELETE", name)
}

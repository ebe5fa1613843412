package integration

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// Each of these breaks with a plugin in the daemon itself.
func TestEverydayTrafficWorksWithAPluginOn(t *testing.T) {
	t.Parallel()
	recorder := testbed.NewPlugin(t, denyByName)
	admin := testbed.NewGateway(t, testbed.GatewayOptions{Args: []string{"--authorization-plugin", recorder.Name}}).Admin(t)

	t.Run("a single live event is not held back", func(t *testing.T) {
		name := testbed.Name("data")
		events := admin.Command("events", "--filter", "volume="+name).Start(t)
		events.Until(t, "the stream to open", func() bool {
			admin.Docker(t, "volume", "rm", admin.Docker(t, "volume", "create", name+"-ready"))
			return events.Stdout() != ""
		})
		admin.Docker(t, "volume", "create", name)
		events.WaitFor(t, "volume create "+name+" ")
		admin.Docker(t, "volume", "rm", name)
	})
	t.Run("a chunked body is shown and judged like any other", func(t *testing.T) {
		for label, status := range map[string]int{"fine": http.StatusCreated, "no-request": http.StatusForbidden} {
			body := `{"Image":"busybox", "Labels":{"a":"` + label + `"}}`
			for _, reader := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} { // the second hides its length
				name := testbed.Name("web")
				reply, err := admin.HTTP.Post(admin.URL("/containers/create?name="+name), "application/json", reader)
				testbed.Check(t, err)
				testbed.Check(t, reply.Body.Close())
				if calls := recorder.Calls(name); reply.StatusCode != status || len(calls) == 0 || string(calls[0].RequestBody) != body {
					t.Errorf("%s as a %T: got %s, and the plugin got %v", label, reader, reply.Status, calls)
				}
				admin.Do(t, "DELETE", "/containers/"+name, "")
			}
		}
	})
	t.Run("a login passes without showing its password", func(t *testing.T) {
		testbed.NewRegistry(t, map[string]string{"alice": "hunter2"}).Login(t, admin, "alice")
		calls := recorder.Calls("/auth")
		if len(calls) != 2 {
			t.Errorf("the plugin got %v", calls)
		}
		for _, call := range calls {
			if strings.Contains(call.Raw+string(call.RequestBody)+string(call.ResponseBody), "hunter2") {
				t.Errorf("the plugin got %s", call.Raw)
			}
		}
	})
}

package integration

import (
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestCoreRequestsThatWouldHarmTheDaemonNeverReachIt(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := hostWideEditor(t, gate)
	create := func(name, members string) testbed.Reply {
		return user.Do(t, "POST", "/containers/create?name="+name, `{"Image":"busybox",`+members+`}`)
	}
	label := func(size int) string { return `"Labels":{"a":"` + strings.Repeat("a", size) + `"}` }
	logTag := func(tag string) string {
		return `"HostConfig":{"LogConfig":{"Type":"json-file","Config":{"tag":"` + tag + `"}}}`
	}
	for _, c := range []struct{ harmful, message, everyday string }{
		{`"HostConfig":{"Ulimits":[null]}`, "HostConfig.Ulimits.0 must be an object", `"HostConfig":{"Ulimits":null}`},
		{`"HostConfig":{"BlkioDeviceReadBps":[null]}`, "not null", `"NetworkingConfig":{"EndpointsConfig":{"bridge":null}}`},
		{`"HostConfig":{"GroupAdd":[""]}`, "group is empty", `"HostConfig":{"GroupAdd":["999"]}`},
		{logTag("{{range 9000000000000}}{{end}}"), "range", logTag("{{.ImageName}}/{{.Name}}")},
		{label(1 << 20), "limit of 512 KiB", label(300 << 10)},
	} {
		name := testbed.Name("harmful")
		if reply := create(name, c.harmful); reply.Status != http.StatusBadRequest || !strings.Contains(reply.Body, c.message) {
			t.Errorf("%.80s: %v", c.harmful, reply)
		}
		gate.Engine.NeverSaw(t, name)
		if reply := create(name, c.everyday); reply.Status != http.StatusCreated {
			t.Fatalf("%.80s: %v", c.everyday, reply)
		}
		user.Docker(t, "rm", user.Docker(t, "inspect", "--format", "{{.Id}}", name))
	}
}

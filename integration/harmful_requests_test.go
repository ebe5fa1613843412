package integration

import (
	"net/http"
	"slices"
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

func TestChangesOfACommitOrImportCannotGrowWithoutLimit(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := hostWideEditor(t, gate)
	source := user.Docker(t, "create", "--env", "BIG="+strings.Repeat("a", 100<<10), testbed.Image)
	defer user.Docker(t, "rm", source)
	doubling := append([]string{"-c", "ENV a=aaaaaaaa"}, slices.Repeat([]string{"-c", "ENV a=$a$a"}, 21)...)
	name := testbed.Name("grown")

	user.Refused(t, "more than the limit", slices.Concat([]string{"commit"}, doubling, []string{source, name})...)
	user.Refused(t, "more than the limit", slices.Concat([]string{"import"}, doubling, []string{"-", name})...)
	user.Refused(t, "more than the limit", "commit", "-c", "LABEL a="+strings.Repeat("$BIG", 10), source, name)
	gate.Engine.NeverSaw(t, name)

	user.Docker(t, "commit", "-c", "ENV PATH=/app:$PATH", "-c", "LABEL a=$BIG", source, name)
	user.Docker(t, "rmi", name)
}

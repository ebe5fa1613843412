package integration

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// No Engine 29 is packaged yet, so these are its replies as its source makes them. Whatever is
// not alice's holds the word "other".
const (
	endpoint29  = `{"ns-alice__bridge":{"Aliases":["web"],"DNSNames":["ns-alice__web","web"],"Gateway":"10.1.0.1","IPAddress":"10.1.0.2","IPPrefixLen":24,"MacAddress":"02:42:0a:01:00:02"}}`
	rows29      = `[{"Id":"a1","Names":["/ns-alice__web"],"State":"running","SizeRw":1000,"Health":{"Status":"healthy"},"HostConfig":{"NetworkMode":"ns-alice__bridge"}},{"Id":"b2","Names":["/ns-other__web"],"State":"exited","SizeRw":5000}]`
	members29   = `"Containers":{"a1":{"Name":"ns-alice__web"},"b2":{"Name":"ns-other__web"}}`
	addresses29 = `"Status":{"IPAM":{"Subnets":{"10.1.0.0/24":{"IPsInUse":77,"DynamicIPsAvailable":179}}}}`
)

var replies29 = map[string]string{
	"/_ping":                         ``,
	"/info":                          `{"ID":"other","Name":"other","ServerVersion":"29.7.2","Containers":2,"NRI":{"Info":[["plugin-path","/other"]]},"DiscoveredDevices":[{"ID":"other"}],"FirewallBackend":{"Driver":"other"}}`,
	"/images/json":                   `[]`,
	"/volumes":                       `{"Volumes":[]}`,
	"/containers/json":               rows29,
	"/containers/ns-alice__web/json": `{"Id":"a1","Name":"/ns-alice__web","Config":{},"Storage":{"RootFS":{"Snapshot":{"Name":"overlayfs"}}},"NetworkSettings":{"SandboxID":"s","Ports":{},"Networks":` + endpoint29 + `}}`,
	"/networks":                      `[{"Name":"ns-alice__bridge","Id":"c3"},{"Name":"ns-other__bridge","Id":"d4"},{"Name":"edge","Id":"e5","Peers":[{"Name":"other"}]}]`,
	"/networks/ns-alice__bridge":     `{"Name":"ns-alice__bridge","Id":"c3","Containers":{},` + addresses29 + `}`,
	"/networks/edge":                 `{"Name":"edge","Id":"e5",` + members29 + `,"Services":{"other":{}},` + addresses29 + `}`,
	"/system/df": `{"ImageUsage":{"TotalCount":1,"TotalSize":9000,"Items":[{"Id":"sha256:0f","RepoTags":["other:1"],"Size":9000}]},` +
		`"ContainerUsage":{"TotalCount":2,"TotalSize":6000,"Items":` + rows29 + `},` +
		`"VolumeUsage":{"TotalCount":2,"Items":[{"Name":"ns-alice__data","UsageData":{"Size":2000}},{"Name":"ns-other__data","UsageData":{"Size":7000}}]},` +
		`"BuildCacheUsage":{"TotalCount":1,"Items":[{"ID":"other"}]}}`,
	"/events": `{"Type":"container","Action":"start","Actor":{"ID":"b2","Attributes":{"name":"ns-other__web"}},"scope":"local","time":1,"timeNano":1000000000}
{"Type":"network","Action":"connect","Actor":{"ID":"e5","Attributes":{"container":"f6","name":"other"}},"scope":"local","time":1,"timeNano":1000000001}
{"Type":"container","Action":"start","Actor":{"ID":"a1","Attributes":{"name":"ns-alice__web"}},"scope":"local","time":1,"timeNano":1000000002}
`,
}

var versionPrefix = regexp.MustCompile(`^/v[0-9.]+`)

func engine29(w http.ResponseWriter, r *http.Request) {
	path := versionPrefix.ReplaceAllString(r.URL.Path, "")
	w.Header().Set("Api-Version", "1.55")
	w.Header().Set("Content-Type", "application/json")
	body, found := replies29[path]
	switch {
	case path == "/containers/f6/json": // it is starting, and an inspect waits for that
		<-r.Context().Done()
	case strings.Contains(r.URL.Query().Get("filters"), `"f6"`):
		body = `[{"Id":"f6","Names":["/other"]}]`
	case path == "/events":
		w.Header().Set("Content-Type", "application/jsonl")
		w.(http.Flusher).Flush()
	case !found:
		w.WriteHeader(http.StatusNotFound)
		body = `{"message":"not found"}`
	}
	_, _ = io.WriteString(w, body)
}

func TestANamespaceOnEngine29(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + testbed.ServeUnix(t, http.HandlerFunc(engine29))})
	alice := gate.AddUser(t, "alice").WithCLI(t, "29")
	gate.Run(t, "grant", "alice", "use", "hostnetworks", "edge")

	for _, c := range []struct{ path, has, lacks string }{
		{"/v1.55/info", `"Containers":1`, "NRI"},
		{"/v1.55/containers/json", `"Health":{"Status":"healthy"}`, "b2"},
		{"/v1.55/containers/web/json", `"Storage"`, `}},"Gateway"`},
		{"/v1.44/containers/web/json", `}},"Gateway":"10.1.0.1","IPAddress":"10.1.0.2","IPPrefixLen":24`, "b2"},
		{"/v1.55/networks", `"edge"`, "d4"},
		{"/v1.55/networks/bridge", `"IPsInUse":77`, "b2"},
		{"/v1.55/networks/edge", `"a1":{"Name":"web"}`, "IPsInUse"},
		{"/v1.55/system/df?verbose=1", `"TotalSize":1000`, "9000"},
		{"/v1.44/system/df", `"Name":"data"`, "ContainerUsage"},
		{"/v1.55/events", `"name":"web"`, "b2"},
		{"/v1.55/events?since=1&until=2", `"name":"web"`, "b2"},
	} {
		got := alice.Do(t, "GET", c.path, "").Body
		if !strings.Contains(got, c.has) || strings.Contains(got, c.lacks) || strings.Contains(got, "other") || strings.Contains(got, "ns-") {
			t.Errorf("%s should have %s, and neither %s nor stored names:\n%s", c.path, c.has, c.lacks, got)
		}
	}
	wantLines(t, "the totals that the CLI shows", alice.Docker(t, "system", "df", "--format", "{{.TotalCount}}/{{.Size}}"), "0/0B", "1/1kB", "1/2kB", "0/0B")
	wantLines(t, "its details", alice.Docker(t, "system", "df", "-v", "--format", "{{range .Containers}}{{.Names}}{{end}} {{range .Volumes}}{{.Name}}{{end}}"), "web", "data")
	wantLines(t, "a shared network", alice.Docker(t, "network", "inspect", "-f", "{{range .Containers}}{{.Name}}{{end}}", "edge"), "web")
}

func TestCoreAUmaskNeedsNoGrantAndIsKept(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	for _, umask := range []int{0, 0o77} {
		var created struct{ ID string }
		body := fmt.Sprintf(`{"Image":"busybox","Cmd":["sh","-c","umask"],"HostConfig":{"Umask":%d,"NetworkMode":"none"}}`, umask)
		alice.Do(t, "POST", "/containers/create", body).Decode(t, &created)
		if testbed.EngineVersion() != "29" {
			umask = 0o22 // the others ignore it
		}
		wantLines(t, "the umask", alice.Docker(t, "start", "--attach", created.ID), fmt.Sprintf("%04o", umask))
	}
}

package cel_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/api"
)

// tenPolicies are the six examples, and four short ones.
func tenPolicies(b *testing.B) (text string) {
	examples, _ := filepath.Glob("../../configs/admission/*/policy/*.yaml")
	for _, example := range examples {
		data, err := os.ReadFile(example)
		if err != nil {
			b.Fatal(err)
		}
		text += string(data) + "---\n"
	}
	for i, expression := range []string{
		"!object.HostConfig.Privileged", "object.HostConfig.RestartPolicy.Name != 'always'",
		"object.Env.all(e, !e.startsWith('PASSWORD='))", "request.name.startsWith('web')",
	} {
		name := fmt.Sprint("p", i)
		text += strings.NewReplacer("name: p", "name: "+name, "name: b", "name: "+name, "Name: p", "Name: "+name).Replace(manifest(creates+
			validates(expression), denies))
	}
	if n := strings.Count(text, "policyName:"); n != 10 {
		b.Fatalf("%d policies", n)
	}
	return text
}

// BenchmarkAdmitCreate parses the CLI's create body and checks its privileges, without and with policies.
func BenchmarkAdmitCreate(b *testing.B) {
	recorded, err := os.ReadFile("../../engine/testdata/bodies/cli29-container-create-port-volume-network.json")
	if err != nil {
		b.Fatal(err)
	}
	// A request that passes them all, and names no object that a daemon would have to describe.
	body := []byte(strings.NewReplacer(`"User":""`, `"User":"1000"`, `"Labels":{}`, `"Labels":{"team":"a","cost-centre":"1","owner":"ci"}`,
		`"Memory":0`, `"Memory":536870912`, `"NanoCpus":0`, `"NanoCpus":1000000000`, `"PidsLimit":0`, `"PidsLimit":100`,
		`["v1:/x"]`, "null", `"n1"`, `"default"`).Replace(string(recorded)))
	for _, c := range [][2]string{{"no-policies", ""}, {"ten-policies", tenPolicies(b)}} {
		b.Run(c[0], func(b *testing.B) {
			ctx, snapshot, lookups := b.Context(), mustLoad(b, c[1]), &daemon.Client{Transport: &fakeDaemon{down: true}}
			r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1.52/containers/create?name=web", bytes.NewReader(body))
			r.Header.Set("Content-Type", "application/json")
			user := authz.User{Name: "alice", Groups: []string{"team-a", "ci", authz.Authenticated}}
			b.ReportAllocs()
			for b.Loop() {
				r.Body = io.NopCloser(bytes.NewReader(body))
				request, err := engine.Parse(r)
				call := &authz.Call{Request: request, Checker: &authz.Checker{User: user, Authorizer: snapshot.Chain}, Daemon: lookups}
				call.Objects = api.DaemonObjects{Lookups: lookups}
				if err == nil {
					_, err = host.Check(ctx, call, nil)
				}
				if err == nil {
					err = snapshot.AdmissionPolicies.Admit(ctx, call)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

package host_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/authz/host"
)

func TestANameCoversWhatIsBelowIt(t *testing.T) {
	for _, c := range []struct {
		question, allowedAs string
		grants              granted
	}{
		{"hostpaths /srv/a/b", "hostpaths /srv", granted{"hostpaths /srv/a", "hostpaths /srv"}},
		{"hostpaths /srv/a/", "hostpaths /srv/a", granted{"hostpaths /srv/a", "!hostpaths /srv"}},
		{"hostpaths /srv/a/b", "", granted{"!hostpaths /srv/a", "hostpaths /srv"}},
		{"hostpaths /srv2", "", granted{"hostpaths /srv"}},
		{"hostpaths /srv/../etc", "", granted{"hostpaths /srv"}},
		{"hostpaths /srv/a", "", granted{"hostpaths/readonly /srv"}},
		{"hostpaths/readonly /srv/a/b", "hostpaths /srv/a", granted{"hostpaths/readonly /srv", "hostpaths /srv/a"}},
		{"repositories ghcr.io/team/app", "repositories ghcr.io/team", granted{"repositories ghcr.io/team"}},
		{"repositories ghcr.io/teams", "", granted{"repositories ghcr.io/team"}},
		{"capabilities BPF", "capabilities ALL", granted{"capabilities ALL"}},
		{"privileges a/b", "", granted{"privileges a"}},
	} {
		resource, name, _ := strings.Cut(c.question, " ")
		question := authz.Attributes{Verb: authz.Use, Name: name}
		question.Resource, question.Subresource, _ = strings.Cut(resource, "/")
		answer := host.Ask(t.Context(), &authz.Checker{Authorizer: c.grants}, question)
		if answer.Allowed() != (c.allowedAs != "") || answer.Allowed() && spell(answer.Attributes) != c.allowedAs {
			t.Errorf("%s with %q: %v as %s", c.question, c.grants, answer.Decision, spell(answer.Attributes))
		}
	}
}

var folders = granted{"hostpaths /srv", "hostpaths /srv/inner", "hostpaths/readonly /docs"}

// describe gives the version and mounts of a forwarded create in a few words.
func describe(t *testing.T, o outcome) string {
	t.Helper()
	target, data, err := o.sent(t.Context())
	var body container.CreateRequest
	if o.err != nil || err != nil || json.Unmarshal(data, &body) != nil {
		t.Fatalf("%v, %v, %s", o.err, err, data)
	}
	words := append([]string{strings.TrimSuffix(target, "/containers/create")}, body.HostConfig.Binds...)
	for _, m := range body.HostConfig.Mounts {
		if v := m.VolumeOptions; v != nil {
			words = append(words, fmt.Sprintf("[%s]%s:%s ro=%t", v.DriverConfig.Options["device"], v.Subpath, m.Target, m.ReadOnly))
		} else {
			words = append(words, fmt.Sprintf("%s:%s ro=%t alone=%t all=%t", m.Source, m.Target, m.ReadOnly, m.BindOptions.NonRecursive, m.BindOptions.ReadOnlyForceRecursive))
		}
	}
	return strings.Join(words, " ")
}

func TestBindsAreRewrittenToStayWithinTheirGrant(t *testing.T) {
	for _, c := range []struct{ engine, version, hostConfig, want string }{
		{"1.51", "/v1.41", `"Binds":["/srv/:/x:Z","/srv:/y:ro","data:/d"]`, "/v1.41 /srv/:/x:Z /srv:/y:ro data:/d"},
		{"1.51", "/v1.51", `"Binds":["/srv/a/../b//:/x:z","data:/d"]`, "/v1.51 data:/d [/srv]b:/x ro=false"},
		{"1.45", "/v1.41", `"Binds":["/srv/inner:/x:ro"]`, "/v1.45 [/srv]inner:/x ro=true"},
		{"1.51", "", `"Mounts":[{"Type":"bind","Source":"/docs/a","Target":"/x","ReadOnly":true}]`, " [/docs]a:/x ro=true"},
		{"1.51", "/v1.41", `"Binds":["/docs:/x:ro"]`, "/v1.44 /docs:/x ro=true alone=false all=true"},
		{"1.41", "/v1.24", `"Binds":["/docs:/x:ro"]`, "/v1.40 /docs:/x ro=true alone=true all=false"},
	} {
		request := strings.Replace(create(c.hostConfig), " ", " "+c.version, 1)
		if got := describe(t, check(t, request, folders, &fakeDaemon{api: c.engine})); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", request, got, c.want)
		}
	}
	if got := describe(t, check(t, create(`"Binds":["/srv/a:/x"]`), granted{"hostpaths *"}, &fakeDaemon{})); got != " /srv/a:/x" {
		t.Errorf("with every path granted: %s", got)
	}
}

func TestPathsThatCannotBeConfinedAreRefused(t *testing.T) {
	for _, c := range []struct{ engine, request, want string }{
		{"1.44", create(`"Binds":["/srv/a:/x"]`), "engines before 26"},
		{"1.51", create(`"Binds":["/srv/a:/x:rslave"]`), "with propagation"},
		{"1.51", create(`"Binds":["/srv/a:/x:ro:rw"]`), "its mode is not valid"},
		{"1.51", create(volumeMount(`"Options":{"type":"none","o":"bind","device":"/srv/a"}`)), "mount the path with -v"},
		{"1.51", `POST /volumes/create {"DriverOpts":{"type":"none","o":"bind","device":"/srv/inner"}}`, "mount the path with -v"},
		{"1.51", `POST /services/create {` + task(`"Mounts":[{"Type":"bind","Source":"/srv/a"}]`) + `}`, "a service can mount only the folder itself"},
	} {
		o := check(t, c.request, folders, &fakeDaemon{api: c.engine})
		if wantError(t, o.err, http.StatusForbidden, c.want); len(o.refused()) == 0 {
			t.Errorf("%s: no refusal was recorded", c.request)
		}
	}
}

package host_test

import (
	"strings"
	"testing"
)

func TestARefusalOffersTheSafeFixFirst(t *testing.T) {
	const grant = "To allow it"
	named := func(name, image, hostConfig string) string {
		return `POST /containers/create?name=` + name + ` {"Image":"` + image + `","HostConfig":{` + hostConfig + `}}`
	}
	for _, c := range []struct {
		request string
		grants  granted
		inOrder []string
		never   string
	}{
		{request: create(`"Binds":["/srv/site:/x"]`), never: "root",
			inOrder: []string{"read on the server", ":ro", "use hostpaths/readonly /srv/site", grant, "use hostpaths /srv/site"}},
		{request: create(`"Binds":["/srv/site:/x"]`), grants: granted{"hostpaths/readonly /srv"}, never: "use hostpaths/readonly",
			inOrder: []string{"You may already read /srv/site", grant}},
		{request: create(`"Binds":["/etc/localtime:/x"]`),
			inOrder: []string{"root on the host", "use hostpaths/readonly /etc/localtime", grant}},
		{request: create(`"Binds":["/Users/alice/shop:/x"]`), inOrder: []string{"read on the server"}, never: "dockgate grant"},
		{request: create(`"Binds":["/var/run/docker.sock:/x:ro"]`), inOrder: []string{"root on the host", "DOCKGATE_WORKLOAD_DIR"},
			never: "dockgate grant"},
		{request: create(`"Binds":["/var:/x"]`), inOrder: []string{"root on the host", grant}, never: "readonly"},
		{request: create(`"CapAdd":["SYS_ADMIN"]`), inOrder: []string{"root on the host", grant}},
		{request: create(`"CapAdd":["NET_ADMIN"]`), inOrder: []string{grant}, never: "root"},
		{request: create(`"Runtime":"nvidia"`), inOrder: []string{"root on the host", "--gpus", grant}},
		{request: named("a", "testcontainers/ryuk:0.11.0", `"Privileged":true`),
			inOrder: []string{"root on the host", "TESTCONTAINERS_RYUK_CONTAINER_PRIVILEGED=false", grant}},
		{request: named("testcontainers-ryuk-1", "mirror.example/reaper", `"Privileged":true`), inOrder: []string{"RYUK_CONTAINER", grant}},
		{request: named("a", "docker:28-dind", `"Privileged":true`), inOrder: []string{"mount the socket", grant}},
		{request: named("act-ci-test", "app", `"NetworkMode":"host"`), inOrder: []string{"--network bridge", grant}, never: "-p"},
		{request: named("buildx_buildkit_b0", "mirror.example/bk", `"Privileged":true`), grants: granted{"builds "},
			inOrder: []string{`buildx use "$(docker context show)"`, grant}, never: "use default"},
	} {
		err := check(t, c.request, c.grants, &fakeDaemon{}).err
		if err == nil {
			t.Errorf("%s is admitted", c.request)
			continue
		}
		rest := err.Error()
		for _, part := range c.inOrder {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				t.Errorf("%s\nlacks %q at its place in:\n%v", c.request, part, err)
				break
			}
		}
		if c.never != "" && strings.Contains(err.Error(), c.never) {
			t.Errorf("%s\nhas %q in:\n%v", c.request, c.never, err)
		}
	}
}

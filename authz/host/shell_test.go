package host_test

import (
	"slices"
	"strings"
	"testing"

	"dockgate/authz/host"
)

// localRequests says on which daemons a local account's request needs "privileges shell-and-containers".
var localRequests = map[string]string{
	create(``):                          "plain silent",
	"POST /build":                       "plain silent",
	"POST /build?version=2":             "plain silent",
	"POST /services/create {}":          "plain silent",
	"POST /containers/idle/start":       "plain silent",
	"POST /containers/idle/restart":     "plain silent",
	"POST /containers/idle/attach":      "plain silent",
	"POST /containers/idle/exec {}":     "plain silent",
	"PUT /containers/idle/archive":      "plain silent",
	create(`"Binds":["data:/x"]`):       "plain silent",
	create(`"Binds":["/srv:/x:ro"]`):    "plain silent remapped rootless",
	create(`"IpcMode":"host"`):          "plain silent remapped rootless",
	"POST /containers/bound/exec {}":    "plain silent remapped rootless",
	"POST /containers/bound/restart":    "", // it runs already
	"POST /containers/bound/stop":       "",
	"GET /containers/bound/archive":     "",
	`POST /volumes/create {"Name":"v"}`: "",
}

const shellPrivilege = "privileges shell-and-containers"

func TestALocalAccountNeedsAPrivilegeWhereItsContainerWouldBeRoot(t *testing.T) {
	for kind, options := range map[string][]string{
		"plain": {"name=seccomp"}, "silent": nil, "remapped": {"name=userns"}, "rootless": {"name=rootless"},
	} {
		objects := hostThatLists("28.5.2", options...)
		objects["/containers/idle/json"] = `{"Id":"1d1e","Name":"/idle"}`
		objects["/containers/bound/json"] = `{"Id":"b0d","Name":"/bound","State":{"Running":true},"HostConfig":{"Binds":["/srv:/x"]}}`
		for request, daemons := range localRequests {
			for _, user := range []string{"unix:dana", "unix:root", "dana"} {
				call, err := newCall(request, granted{"hostpaths /srv", "privileges host-ipc", "registries *"}, &fakeDaemon{objects: objects})
				if err != nil {
					t.Fatalf("%s: %v", request, err)
				}
				call.User.Name = user
				_, err = host.Check(t.Context(), call, nil)
				want := user == "unix:dana" && strings.Contains(daemons, kind)
				if lacks := slices.Contains(outcome{Call: call}.refused(), shellPrivilege); lacks != want || (err != nil) != want {
					t.Errorf("%s by %s on a %s daemon: want a refusal: %t, got %v", request, user, kind, want, err)
				}
			}
		}
	}
}

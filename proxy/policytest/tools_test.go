package policytest_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/engine"
)

// tools lists the calls of common tools, as read from their source, under the role that docs/reference/roles.md gives each.
// A path that starts with ~ is below a container's.
var tools = []struct{ name, role, calls string }{
	{"Traefik", "traefik", "GET /version /containers/json?all=1 ~/json /events /services /networks /tasks /nodes/x"},
	{"Watchtower", "updater", `GET /info /containers/json ~/json /images/x/json POST /images/create?fromImage=x /containers/create
		~/start ~/stop ~/kill ~/rename?name=old ~/update /networks/x/connect DELETE ~ /images/x`},
	{"Dozzle", "log-viewer", "GET /info /containers/json ~/json ~/logs?follow=1 ~/stats /events"},
	{"Homepage", "monitoring", "GET /containers/json?all=true ~/json ~/stats?stream=false /services /services/x /tasks"},
	{"Glances", "monitoring", "GET /version /containers/json ~/json ~/stats /images/x/json"},
	{"cAdvisor", "monitoring", "GET /version /info ~/json /images/json"},
	{"Prometheus", "monitoring", "GET /containers/json /networks"},
	{"Telegraf", "monitoring", "GET /info /containers/json ~/json ~/stats /services /tasks /nodes /system/df"},
	{"Uptime Kuma", "monitoring", "GET /containers/json?all=true ~/json"},
	{"autoheal", "restarter", "GET /containers/json POST ~/restart?t=10"},
	{"GitLab Runner", "ci-runner", `GET /version /info /images/x/json /containers/json ~/json ~/logs /networks /networks/x /volumes /volumes/x
		POST /images/create?fromImage=x /images/create?fromSrc=-&repo=x /images/load /images/x/tag?repo=y /containers/create ~/start ~/stop ~/kill
		~/attach ~/wait ~/exec /exec/x/start /networks/create /networks/x/disconnect /volumes/create DELETE ~ /networks/x /volumes/x`},
	{"Testcontainers", "ci-runner", `GET /info /images/x/json /images/json /images/get?names=x /containers/json ~/json ~/logs ~/archive /exec/x/json
		/networks /networks/x POST /images/create?fromImage=x /build /containers/create ~/start ~/stop ~/exec /exec/x/start /networks/create
		/networks/x/connect PUT ~/archive DELETE ~ /images/x /networks/x /volumes/x`},
	{"Ryuk", "ci-runner", "GET /containers/json /images/json /networks /volumes DELETE ~ /images/x /networks/x /volumes/x"},
	{"docker system prune", "ci-runner", "POST /containers/prune /build/prune /networks/prune /volumes/prune /images/prune"},
	{"VS Code dev containers", "edit", `GET /version /containers/json ~/json /images/x/json /volumes/x /volumes /events /exec/x/json
		POST /volumes/create /containers/create ~/start ~/exec /exec/x/start /exec/x/resize /build /grpc /session /networks/create`},
	{"Portainer", "cluster-admin", `GET /containers/json /images/json /networks /volumes /distribution/x/json /system/df /events /plugins /swarm
		/services /tasks /nodes /secrets /configs POST /containers/create ~/exec /build /commit?container=x /auth /services/create`},
}

func TestEachToolsRoleAllowsItsCalls(t *testing.T) {
	bodies := map[string]string{"/containers/create": "{Image: x}", "/networks/x/connect": "{Container: x}", "/networks/x/disconnect": "{Container: x}"}
	for _, tool := range tools {
		t.Run(tool.name, func(t *testing.T) {
			table := "user: tool\nobjects: {containers: {x: {Config: {Image: x}}}, images: {x: {}}, volumes: {x: {}}, networks: {x: {}}, nodes: {x: {}}, services: {x: {}}, exec: {x: {ContainerID: x}}}\ncases:\n"
			var method string
			for word := range strings.FieldsSeq("HEAD /_ping GET /_ping " + strings.ReplaceAll(tool.calls, "~", "/containers/x")) {
				if word[0] != '/' {
					method = word
					continue
				}
				table += fmt.Sprintf("- request: %s %s\n  expect: allow\n", method, word)
				if route, _ := engine.Match(method, word, nil); route != nil && route.Body != nil {
					table += "  body: " + cmp.Or(bodies[word], "{}") + "\n"
				}
			}
			dir, tests := t.TempDir(), filepath.Join(t.TempDir(), "test.yaml")
			const rights = `
- {kind: ClusterRole, metadata: {name: registries}, rules: [{verbs: [use], resources: [registries]}]}
- {kind: ClusterRoleBinding, metadata: {name: registries}, roleRef: {kind: ClusterRole, name: registries}, subjects: [{kind: User, name: tool}]}
- {kind: ClusterRoleBinding, metadata: {name: tool}, roleRef: {kind: ClusterRole, name: %s}, subjects: [{kind: User, name: tool}]}`
			if err := errors.Join(os.WriteFile(tests, []byte(table), 0o600), os.WriteFile(filepath.Join(dir, "tool.yaml"), fmt.Appendf(nil, rights, tool.role), 0o600)); err != nil {
				t.Fatal(err)
			}
			mustPass(t, tests, dir)
		})
	}
}

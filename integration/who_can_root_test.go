package integration

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/review"
)

const mixedRootPolicy = `
kind: ClusterRole
metadata: {name: wild}
rules: [{verbs: ["*"], resources: [privileges]}, {verbs: [list], resources: ["*"]}]
---
kind: ClusterRoleBinding
metadata: {name: wild}
roleRef: {kind: ClusterRole, name: wild}
subjects: [{kind: Group, name: ops}]
---
kind: RoleBinding
metadata: {name: own, namespace: plain}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: plain}]
`

func TestWhoCanRootListsEveryWayAndNobodyElse(t *testing.T) {
	t.Parallel()
	socket := testbed.ServeUnix(t, http.NotFoundHandler())
	group, member := testbed.Name("docker"), testbed.Name("sam")
	testbed.Command("sh", "-euc", `groupadd $0; useradd --no-log-init --groups $0 $1; chgrp $0 $2; chmod 660 $2`, group, member, socket).OK(t)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + socket})
	gate.AddUser(t, "plain")
	gate.AddUser(t, "olga", "--group", "ops")
	gate.AddUser(t, "editor", "--role", "edit", "--host-wide")
	gate.AddUser(t, "viewer", "--role", "view", "--host-wide")
	gate.AddUser(t, "mounter")
	gate.AddUser(t, "deputy")
	gate.WritePolicy(t, "mixed.yaml", mixedRootPolicy)
	for _, grant := range []string{
		"plain use hostpaths /srv/plain", "plain use capabilities NET_ADMIN", "plain use sockets viewer",
		"mounter use hostpaths/readonly " + gate.Dir + "/pki", "mounter use capabilities SYS_ADMIN", "mounter use hostpaths /srv/other",
		"deputy use sockets olga",
	} {
		gate.Run(t, append([]string{"grant"}, strings.Fields(grant)...)...)
	}
	gate.Run(t, "invite", "guest", "--role", "cluster-admin", "--host-wide")
	gate.Run(t, "invite", "newcomer", "--group", "ops")
	list := func() (names string, answer review.RootHolders) {
		testbed.Check(t, json.Unmarshal([]byte(gate.Run(t, "who-can", "--root", "-o", "json")), &answer))
		for _, holder := range answer.Holders {
			names += " " + holder.User + holder.Group
		}
		return names, answer
	}
	names, _ := list()
	wantLines(t, "who can be root", names, "system:masters", "ops", "editor", "mounter", "deputy", "guest", "unix:"+group)
	table := strings.Join(strings.Fields(gate.Run(t, "who-can", "--root")), " ")
	for _, want := range []string{
		"system:masters admin skips", `ops olga,newcomer (invited) ClusterRoleBinding "wild" * privileges`, "create builds, create containers,", "use sockets olga",
		"use capabilities SYS_ADMIN, use hostpaths/readonly " + gate.Dir, "unix:" + member + " can open the daemon's own socket",
	} {
		if !strings.Contains(table, want) || strings.Contains(table, "/srv/") {
			t.Errorf("want %q and no harmless grant in: %s", want, table)
		}
	}
	gate.Command("who-can", "--root", "get", "swarm").Fails(t, "takes no verb")

	gate.Stop(t)
	chain := testbed.Files(t, map[string]string{
		"abac.jsonl": `{"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy", "spec": {"user": "abe", "namespace": "*", "resource": "*"}}
{"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy", "spec": {"user": "ada", "namespace": "plain", "resource": "*"}}`,
		"chain.yaml": `
kind: AuthorizationConfiguration
authorizers:
  - {type: Webhook, name: outside, webhook: {url: "http://127.0.0.1:` + testbed.Port() + `", timeout: 1s, failurePolicy: Deny}}
  - {type: ABAC, name: abac, abac: {policyFile: abac.jsonl}}
  - {type: AlwaysAllow, name: all}`,
	})
	testbed.Command("cp", chain+"/abac.jsonl", chain+"/chain.yaml", gate.PolicyFile("")).OK(t)
	names, answer := list()
	wantLines(t, "who can be root with other authorizers", names, "system:masters", "system:authenticated", "abe", "guest", "unix:"+group)
	if !strings.Contains(strings.Join(answer.Incomplete, " "), `"outside"`) {
		t.Errorf("the webhook is not among the unknowns: %q", answer.Incomplete)
	}
}

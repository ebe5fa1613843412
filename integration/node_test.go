package integration

import (
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestNodeReadsOnlyWhatRunsOnIt(t *testing.T) {
	t.Parallel()
	nodes := testbed.NewSwarm(t, testbed.EngineOptions{}, "manager", "worker")
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: nodes[0]})
	admin := gate.Admin(t)
	other, self := admin.Docker(t, "info", "--format", "{{.Swarm.NodeID}}"), nodes[1].Raw(t).Docker(t, "info", "--format", "{{.Swarm.NodeID}}")
	agent := gate.AddUser(t, "system:node:"+self, "--group", "system:nodes", "--role", "none")
	admin.Docker(t, "node", "update", "--label-add", "zone=a", self)

	// Each node runs a service with a secret, a config and a network, all of one name.
	task := map[string]string{}
	for name, node := range map[string]string{"mine": self, "theirs": other} {
		admin.Command("secret", "create", name, "-").WithStdin("hunter2").OK(t)
		admin.Command("config", "create", name, "-").WithStdin("text").OK(t)
		admin.Docker(t, "network", "create", "--driver", "overlay", name)
		admin.Docker(t, "service", "create", "--detach", "--no-resolve-image", "--name", name, "--constraint", "node.id=="+node, "--stop-grace-period", "0s",
			"--secret", name, "--config", "src="+name+",target=/config", "--network", name, "--env", "MODE=on", testbed.Image, "sleep", "1d")
		testbed.Eventually(t, "a task for "+name, func() bool {
			task[name] = admin.Docker(t, "service", "ps", "--quiet", "--filter", "node="+node, name)
			return task[name] != ""
		})
	}
	for _, kind := range []string{"service", "secret", "config", "network"} {
		agent.Docker(t, kind, "inspect", "mine")
		agent.Refused(t, "no relationship found", kind, "inspect", "theirs")
	}
	agent.Refused(t, "no relationship found", "secret", "inspect", admin.Docker(t, "secret", "inspect", "--format", "{{.ID}}", "theirs")[:10])
	agent.Docker(t, "inspect", "--type", "task", task["mine"])
	agent.Refused(t, "no relationship found", "inspect", "--type", "task", task["theirs"])
	if spec := agent.Docker(t, "service", "inspect", "mine"); !strings.Contains(spec, "MODE=on") {
		t.Errorf("the node cannot read its service's environment: %s", spec)
	}
	if tasks := agent.Docker(t, "node", "ps", self); !strings.Contains(tasks, "mine.1") || strings.Contains(tasks, "theirs") {
		t.Errorf("the node's tasks: %s", tasks)
	}
	if reply := agent.Do(t, "GET", "/tasks", ""); reply.Status != http.StatusForbidden {
		t.Errorf("all tasks: %v", reply)
	}
	agent.Refused(t, "cannot list", "secret", "ls")
	agent.Refused(t, "cannot delete", "service", "rm", "mine")
	// The two nodes have one host name, which must not make either stand for the other.
	agent.Refused(t, "no relationship found", "node", "inspect", other)

	// NodeRestriction holds even against RBAC.
	gate.Run(t, "grant", agent.Name, "get", "nodes")
	gate.Run(t, "grant", agent.Name, "update", "nodes")
	agent.Refused(t, "may not change another node", "node", "update", "--availability", "drain", other)
	agent.Refused(t, "may not change its labels", "node", "update", "--label-add", "zone=b", self)
	agent.Refused(t, "may not change its role", "node", "promote", self)
	nodes[0].NeverSaw(t, "POST", "/nodes/"+other)

	agent.Docker(t, "node", "update", "--availability", "drain", self)
	testbed.Eventually(t, "the drained node loses its secret", func() bool { return agent.Do(t, "GET", "/secrets/mine", "").Status == http.StatusForbidden })
}

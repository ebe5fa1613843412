package testbed

import "testing"

// NewSwarm starts one engine for each role, "manager" or "worker", and joins them to the first,
// which is the leader. All have the same host name.
func NewSwarm(t testing.TB, options EngineOptions, roles ...string) (nodes []*Engine) {
	t.Helper()
	for i, role := range roles {
		node := NewEngine(t, options)
		nodes = append(nodes, node)
		if i == 0 {
			node.Raw(t).Docker(t, "swarm", "init", "--advertise-addr", node.IP)
		} else {
			token := nodes[0].Raw(t).Docker(t, "swarm", "join-token", "--quiet", role)
			node.Raw(t).Docker(t, "swarm", "join", "--token", token, nodes[0].IP+":2377")
		}
	}
	return nodes
}

// Package node authorizes agents that run on Swarm nodes. The user system:node:NAME in the group
// system:nodes may read what is linked to its node, and nothing that runs elsewhere.
package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// A node has both this prefix to its user name and this group.
const (
	UserPrefix = "system:node:"
	Group      = "system:nodes"
)

const (
	// maxAge is how long a link outlives the task that made it, at most.
	maxAge = time.Second
	// maxGraphs is how many nodes' graphs are remembered.
	maxGraphs = 4096
)

// linked maps each right that follows the graph to the kinds of object that it is asked for.
var linked = map[engine.Right][]engine.Kind{
	"get nodes":        {engine.Node},
	"update nodes":     {engine.Node},
	"get tasks":        {engine.Task},
	"get tasks/logs":   {engine.Task},
	"get services":     {engine.Service},
	"get services/env": {engine.Service},
	"get secrets":      {engine.Secret},
	"get configs":      {engine.Config},
	"get networks":     {engine.Network},
}

// listTasks is allowed to every node, as [Authorizer.Admit] holds it to the node's own.
const listTasks engine.Right = "list tasks"

// Authorizer allows or abstains, and never denies. Where it is in the chain, every request must
// also pass [Authorizer.Admit].
type Authorizer struct {
	daemon *daemon.Client
	graphs *lru.Cache[string, *graph]
}

// New returns an Authorizer that asks daemon, once a node calls. Without one it abstains.
func New(daemon *daemon.Client) *Authorizer {
	graphs, _ := lru.New[string, *graph](maxGraphs) // fails only for a size below 1
	return &Authorizer{daemon: daemon, graphs: graphs}
}

func nodeName(user authz.User) (string, bool) {
	name, ok := strings.CutPrefix(user.Name, UserPrefix)
	return name, ok && name != "" && user.In(Group)
}

// Authorize implements [authz.Authorizer].
func (n *Authorizer) Authorize(ctx context.Context, a authz.Attributes) (authz.Decision, string, error) {
	name, ok := nodeName(a.User)
	if !ok || a.Namespace != "" {
		return authz.NoOpinion, "", nil
	}
	need := engine.Right(a.Verb + " " + a.FullResource())
	kinds := linked[need]
	switch {
	case need == listTasks:
		return authz.Allow, fmt.Sprintf("Node: node %q may list its own tasks", name), nil
	case kinds == nil || a.Name == "":
		return authz.NoOpinion, "", nil
	case n.daemon == nil:
		return authz.NoOpinion, "Node: only a running gateway knows what is linked to a node", nil
	}
	// A miss is never answered from memory, so a new task counts at once.
	g, ok := n.graphs.Get(name)
	if !ok || time.Since(g.read) > maxAge || !g.links(kinds, a) && !a.Unresolved {
		var err error
		g, err = readGraph(ctx, n.daemon, name)
		if err != nil {
			return authz.NoOpinion, "", fmt.Errorf("reading what is linked to node %q: %w", name, err)
		}
		n.graphs.Add(name, g)
	}
	switch {
	case g.links(kinds, a):
		return authz.Allow, fmt.Sprintf("Node: linked to node %q", name), nil
	case a.Unresolved:
		return authz.Deny, "", authz.ErrUnresolved
	case g.doubt != "":
		return authz.NoOpinion, g.doubt, nil
	}
	return authz.NoOpinion, fmt.Sprintf("no relationship found between node %q and this object", name), nil
}

package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/swarm"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// graph is what one node is linked to. It does not change once it has been read.
type graph struct {
	read       time.Time
	ids, names map[object]bool
	// doubt says why the name stands for no node, if so.
	doubt string
}

type object struct {
	kind engine.Kind
	key  string
}

// links reports whether the question is about a linked object. Text as the client typed it counts
// only as a full ID, which the daemon prefers to any name.
func (g *graph) links(kinds []engine.Kind, a authz.Attributes) bool {
	known := g.names
	if a.Unresolved {
		known = g.ids
	}
	return slices.ContainsFunc(kinds, func(kind engine.Kind) bool { return known[object{kind, a.Name}] })
}

func (g *graph) add(kind engine.Kind, id, name string) {
	g.ids[object{kind, id}], g.names[object{kind, name}] = true, true
}

// findNode returns the node whose ID, or else whose host name, is name. Nodes report their own host
// names, so one that several share stands for none of them, and doubt says so.
func findNode(ctx context.Context, daemon *daemon.Client, name string) (node *swarm.Node, unique bool, doubt string, err error) {
	var nodes []swarm.Node
	if err := daemon.Get(ctx, "/nodes", nil, &nodes); err != nil {
		return nil, false, "", err
	}
	i := slices.IndexFunc(nodes, func(n swarm.Node) bool { return n.ID == name })
	if i < 0 {
		i = slices.IndexFunc(nodes, func(n swarm.Node) bool { return n.Description.Hostname == name })
	}
	if i < 0 {
		return nil, false, fmt.Sprintf("the Swarm has no node with the ID or host name %q", name), nil
	}
	node = &nodes[i]
	unique = !slices.ContainsFunc(nodes, func(n swarm.Node) bool {
		return n.ID != node.ID && n.Description.Hostname == node.Description.Hostname
	})
	if !unique && node.ID != name {
		const advice = "remove the stale ones, or issue the certificate to " + UserPrefix + "ID"
		return nil, false, fmt.Sprintf("several nodes have the host name %q: %s", name, advice), nil
	}
	return node, unique, "", nil
}

func readGraph(ctx context.Context, daemon *daemon.Client, name string) (*graph, error) {
	g := &graph{read: time.Now(), ids: map[object]bool{}, names: map[object]bool{}}
	node, unique, doubt, err := findNode(ctx, daemon, name)
	g.doubt = doubt
	if node == nil {
		return g, err
	}
	g.ids[object{engine.Node, node.ID}] = true
	g.names[object{engine.Node, node.Description.Hostname}] = unique

	var tasks []swarm.Task
	if err := daemon.Get(ctx, "/tasks", engine.FilterQuery(filters.NewArgs(filters.Arg("node", node.ID))), &tasks); err != nil {
		return nil, err
	}
	serviceIDs := filters.NewArgs()
	for _, task := range tasks {
		g.add(engine.Task, task.ID, task.ID)
		if live(task) {
			g.addUses(task)
			serviceIDs.Add("id", task.ServiceID)
		}
	}
	serviceIDs.Del("id", "") // the task of a container that attached itself to a network
	if serviceIDs.Len() == 0 {
		return g, nil
	}
	var services []swarm.Service
	if err := daemon.Get(ctx, "/services", engine.FilterQuery(serviceIDs), &services); err != nil {
		return nil, err
	}
	for _, service := range services {
		g.add(engine.Service, service.ID, service.Spec.Name)
	}
	return g, nil
}

var ended = []swarm.TaskState{
	swarm.TaskStateComplete, swarm.TaskStateShutdown, swarm.TaskStateFailed,
	swarm.TaskStateRejected, swarm.TaskStateRemove, swarm.TaskStateOrphaned,
}

// live reports whether a task still counts. A node reports its tasks' states itself, so a task stops
// counting once the manager wants it ended. That is not so for a job's, whose desired state is always "complete".
func live(task swarm.Task) bool {
	unwanted := task.DesiredState != swarm.TaskStateComplete && slices.Contains(ended, task.DesiredState)
	return !unwanted && !slices.Contains(ended, task.Status.State)
}

// addUses trusts the names in a task, as the Swarm refuses a reference whose name and ID differ.
func (g *graph) addUses(task swarm.Task) {
	for _, attachment := range task.NetworksAttachments {
		g.add(engine.Network, attachment.Network.ID, attachment.Network.Spec.Name)
	}
	if spec := task.Spec.ContainerSpec; spec != nil {
		for _, secret := range spec.Secrets {
			g.add(engine.Secret, secret.SecretID, secret.SecretName)
		}
		for _, config := range spec.Configs {
			g.add(engine.Config, config.ConfigID, config.ConfigName)
		}
	}
}

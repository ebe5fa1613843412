package policy

import (
	"dockgate/authz"
	"dockgate/authz/node"
)

func buildNode(l *loader, _ string, _ section) authz.Authorizer {
	l.snapshot.Nodes = node.New(l.Daemon)
	return l.snapshot.Nodes
}

package node

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/swarm"

	"dockgate/authz"
	"dockgate/engine"
)

// Admit is NodeRestriction. Whatever other authorizers grant it, a node lists only its own tasks,
// and changes no node but itself and nothing there but its availability. A nil Authorizer admits all.
func (n *Authorizer) Admit(ctx context.Context, call *authz.Call) error {
	name, ok := nodeName(call.User)
	if n == nil || !ok {
		return nil
	}
	changesNode := call.Route.On(engine.Node) && !call.Route.Reads()
	listsTasks := call.Route.On(engine.Task) && call.Route.Lists()
	if !changesNode && !listsTasks {
		return nil
	}
	self, _, doubt, err := findNode(ctx, call.Daemon, name)
	switch {
	case err != nil:
		return err
	case self == nil:
		return restricted(name, "is unknown: %s", doubt)
	case changesNode:
		return admitChange(ctx, call, name, self)
	}
	args, err := call.Filters()
	if err == nil && !slices.Equal(args.Get("node"), []string{self.ID}) {
		return restricted(name, "may list only its own tasks: give the filter node=%s", self.ID)
	}
	return err
}

func admitChange(ctx context.Context, call *authz.Call, name string, self *swarm.Node) error {
	target, err := call.Objects.Lookup(ctx, call.Target())
	if err != nil {
		return err
	}
	spec, updates := call.Body.(*swarm.NodeSpec)
	switch {
	case target == nil || target.ID != self.ID:
		return restricted(name, "may not change another node")
	case !updates:
		return restricted(name, "may not remove itself")
	case spec.Role != self.Spec.Role:
		return restricted(name, "may not change its role")
	case !maps.Equal(spec.Labels, self.Spec.Labels):
		return restricted(name, "may not change its labels")
	case spec.Name != self.Spec.Name || len(call.Unknown) > 0:
		return restricted(name, "may change only its availability")
	case call.Query.Get("version") != strconv.FormatUint(self.Version.Index, 10):
		// With a later version the node could undo a change made after this check.
		return engine.Errorf(http.StatusConflict, "update out of sequence")
	}
	return nil
}

func restricted(name, format string, args ...any) error {
	return engine.Errorf(http.StatusForbidden, "NodeRestriction: node %q %s", name, fmt.Sprintf(format, args...))
}

package workload

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/sandbox"
)

// bound gives the new socket the narrowest of the bounds: its creator's, those of each socket that
// it is made from, and what the labels ask for.
func (p *placement) bound(wants []want) error {
	bounds := p.call.Identity.Bounds
	for _, w := range wants {
		if w.socket == nil {
			continue
		}
		if p.call.Identity.Bounds.Any() && !w.socket.isOf(p.call.Identity) {
			return engine.Errorf(http.StatusForbidden, "forbidden: a sandbox or a socket with a role cannot pass on a wider socket; mount %s", insideSocket)
		}
		theirs := w.socket.Bounds
		if p.wishes.sandbox && w.socket.OwnsSandbox { // a successor's sandbox must outlast the old container
			theirs.Sandbox = outerSandbox(theirs.Sandbox)
		}
		switch bounds = bounds.WithRoles(theirs.Roles...); {
		case bounds.Sandbox == "" || authz.Inside(theirs.Sandbox, bounds.Sandbox):
			bounds.Sandbox = theirs.Sandbox
		case theirs.Sandbox != "" && !authz.Inside(bounds.Sandbox, theirs.Sandbox):
			return engine.Errorf(http.StatusBadRequest, "a container can hold the socket of only one sandbox")
		}
	}
	if p.wishes.role != "" {
		bounds = bounds.WithRoles(p.wishes.role)
	}
	p.record.Bounds = bounds
	if !p.wishes.sandbox {
		return nil
	}
	parent, err := p.policy.NamespaceFor(p.record.AsUser(), p.record.Namespace)
	if err != nil {
		return engine.Errorf(http.StatusForbidden, "%v", err)
	}
	if parent == nil {
		return sandbox.NeedsNamespace(p.record.User)
	}
	p.record.OwnsSandbox = true
	p.record.Sandbox, err = sandbox.NewName(cmp.Or(bounds.Sandbox, parent.Name))
	return err
}

// outerSandbox is the one that a sandbox lies in, or "" if that is a namespace.
func outerSandbox(name string) string {
	if outer, _ := authz.Outer(name); authz.IsSandbox(outer) {
		return outer
	}
	return ""
}

// ForgetSandbox removes the sockets of the containers that were in a sandbox. No updater can come
// for them any more. w may be nil.
func (w *Workloads) ForgetSandbox(ctx context.Context, name string) error {
	if w == nil {
		return nil
	}
	inside := slices.DeleteFunc(w.list(), func(s *workload) bool {
		state := s.state.Load()
		return !authz.Inside(state.Sandbox, name) || state.OwnsSandbox && state.Sandbox == name
	})
	if len(inside) == 0 {
		return nil
	}
	holders, err := w.holders(ctx)
	for _, s := range inside {
		if err == nil && holders[s.id] == "" {
			w.remove(s.id)
		}
	}
	return err
}

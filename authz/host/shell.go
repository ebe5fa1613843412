package host

import (
	"context"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// This file is about callers who also have a shell on the host. The device cgroup keeps a container
// from opening the device nodes that it makes, but it does not hold a host account that finds them.
//
// Where a container's users are the host's, the account finds them through /proc/PID/root. Where the
// daemon remaps them or is rootless, it needs a place that it shares with the container. A read-only
// folder is enough, as a socket there can pass it the container's root folder.

// runsCode holds the rights by which a caller chooses what a container runs or holds.
var runsCode = []engine.Right{
	"create containers", "update containers/start", "update containers/restart", "create containers/exec", "create containers/attach",
	"update containers/archive", "create services", "update services",
}

const (
	remapFirst = "With a shell on this host, an account can use the device nodes and setuid files that its containers make. " +
		`The safe fix is "userns-remap" in the daemon's daemon.json, which needs no grant; ` +
		"`dockgate doctor --fix` shows what it changes."
	shareNothing = "Through what it shares with a container, an account with a shell can use that container's device nodes and " +
		`setuid files, even with "userns-remap". Use a volume, or bind your own files through ` +
		"`dockgate connect`, which copies those that no hostpaths grant covers."
)

// hasShell reports whether the user is a local account that is not root already.
func hasShell(user authz.User) bool {
	return strings.HasPrefix(user.Name, authz.LocalPrefix) && user.Name != authz.LocalPrefix+"root"
}

// judgedForShell reports whether the call is a local account's, and chooses what a container does.
func judgedForShell(call *authz.Call) bool {
	return hasShell(call.User) && slices.Contains(runsCode, call.Route.Right)
}

// hostsOwnUsers adds the need of a local account on a daemon whose containers have the host's users.
func (s *collector) hostsOwnUsers(flag string) {
	if !s.defaults().SeparatesUsers() {
		need := shellAndContainers.For(flag)
		need.instead = remapFirst
		s.add(need)
	}
}

// sharedPlaces adds the need of a local account on any other daemon. It comes after all other needs.
func (s *collector) sharedPlaces() {
	at := slices.IndexFunc(s.needs, func(need Need) bool {
		return need.Resource == hostPaths || need.Resource == hostPathsReadOnly || need.Resource == "privileges" && need.Name == hostIPC.Name
	})
	if at >= 0 && s.defaults().SeparatesUsers() {
		need := shellAndContainers.For("for a local account, " + s.needs[at].Flag)
		need.instead = shareNothing
		s.add(need)
	}
}

const localBuild = "a local account's build"

// RequireForBuild is [Require] for what any build of the caller's needs, whatever its steps are.
// BuildKit's tunnel asks for each job: refused the tunnel itself, buildx would turn to a container.
func RequireForBuild(ctx context.Context, call *authz.Call) error {
	return requireOfShell(ctx, call, localBuild)
}

// RequireForInvitation is [Require] for making a new user. A local account could use the invitation
// itself, and have containers under a name that shows no shell.
func RequireForInvitation(ctx context.Context, inviter *authz.Checker, lookups *daemon.Client) error {
	call := &authz.Call{Request: &engine.Request{}, Checker: inviter, Daemon: lookups}
	return requireOfShell(ctx, call, "a local account's invitation of a new user")
}

func requireOfShell(ctx context.Context, call *authz.Call, flag string) error {
	if !hasShell(call.User) {
		return nil
	}
	s := &collector{ctx: ctx, call: call}
	s.hostsOwnUsers(flag)
	if s.err != nil {
		return s.err
	}
	return Require(ctx, call, s.needs...)
}

// copiesAsHostsRoot reports whether the call has a remapping daemon unpack an archive where a host path
// is writable. The daemon does that as the host's root, and so can make what the container cannot.
func (s *collector) copiesAsHostsRoot() bool {
	writable := func(need Need) bool { return need.Resource == hostPaths }
	return s.call.Route.Has(engine.Unpacks) && slices.ContainsFunc(s.needs, writable) && s.defaults().Has(daemon.UserNamespaces)
}

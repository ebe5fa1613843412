// Package host keeps callers off the host. It lists what a request asks of the host, and what
// the objects that it touches already hold, and puts each item to the authorizers as a question
// with the verb "use". There are no switches: an exception is a grant like any other.
package host

import (
	"context"
	"net/http"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// maxNeeds bounds what one request may ask for, as each need is a question to the authorizers.
const maxNeeds = 256

// Check admits the call or returns one refusal that lists everything missing. It judges the names
// that the client typed, and changes nothing. The caller must keep the terms of the Grant.
// sockets is nil for a gateway that hands none to containers.
func Check(ctx context.Context, call *authz.Call, sockets Sockets) (*Grant, error) {
	rule := rules[call.Route]
	if rule == nil && len(call.Unknown) == 0 && !touchesAny(call) {
		return nil, nil
	}
	s := &collector{ctx: ctx, call: call, sockets: sockets}
	if rule != nil {
		rule(s)
	}
	for _, field := range call.Unknown {
		s.privilege(unknownFields, "the field "+show(field))
	}
	if len(s.needs) > maxNeeds {
		return nil, engine.Errorf(http.StatusBadRequest,
			"the request asks for more than %d privileges, capabilities and host paths", maxNeeds)
	}
	shell := judgedForShell(call)
	if shell {
		s.hostsOwnUsers("a local account's use of a container")
	}
	s.touched()
	if shell {
		s.sharedPlaces()
	}
	plainFiles := s.copiesAsHostsRoot()
	if s.err != nil {
		return nil, s.err
	}
	grant, err := authorize(ctx, call, s.needs)
	if grant != nil {
		grant.plainFiles = plainFiles && !Ask(ctx, call.Checker, shellAndContainers.For("").question(call.User)).Allowed()
	}
	return grant, err
}

// Require is [Check] for needs that the caller found itself, such as the registry of a FROM line.
func Require(ctx context.Context, call *authz.Call, needs ...Need) error {
	_, err := authorize(ctx, call, needs)
	return err
}

// Need is one thing that a request asks of the host: a question with the verb "use".
type Need struct {
	// Flag is what the user typed to ask for it. It is printed as it is.
	Flag string
	// Resource is one of [engine.Usable].
	Resource, Name string

	// exact, for a host path, says why it cannot be below the granted folder.
	exact string
	// confine says that the mount of this host path can be rewritten to stay within its grant.
	confine bool
	// never says why no grant short of the whole file system allows this.
	never string
	// ifLocal is a host name. The need counts only if that resolves to a local address.
	ifLocal string
	// orRestoreMasks makes the need optional: without it, [Grant.MaskedPaths] completes the masked paths.
	orRestoreMasks bool
	// held says that an existing object has it, so no other spelling of the request would help.
	held bool
	// instead is a sentence on how to do without the grant.
	instead string
	// remark ends the line that refuses it.
	remark string
}

// collector gathers the needs of one request. It keeps the first failure, so that rules read as lists.
type collector struct {
	ctx     context.Context
	call    *authz.Call
	sockets Sockets
	needs   []Need
	err     error

	known   map[Need]bool
	visited map[string]bool // containers, by ID
	// holder names the existing object whose needs are being collected. While it is set, values
	// that the daemon fills in do not count, and nothing can be rewritten.
	holder string
	// inService says that the request is for a service, whose containers the gateway never sees.
	inService bool
	// written holds the volumes that the request mounts read-write.
	written map[string]bool
}

func (s *collector) add(need Need) {
	if s.holder != "" {
		need.Flag = s.holder + " (" + need.Flag + ")"
		need.held = true
	}
	if !s.known[need] {
		s.known = with(s.known, need)
		s.needs = append(s.needs, need)
	}
}

func with[K comparable](set map[K]bool, key K) map[K]bool {
	if set == nil {
		set = map[K]bool{}
	}
	set[key] = true
	return set
}

func (s *collector) privilege(p *Privilege, flag string) { s.add(p.For(flag)) }

func (s *collector) when(asked bool, p *Privilege, flag string) {
	if asked {
		s.privilege(p, flag)
	}
}

// ok records err, and reports whether there was none.
func (s *collector) ok(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return err == nil
}

// defaults are the daemon's own choices, which a request may repeat without a grant.
func (s *collector) defaults() daemon.Defaults {
	defaults, err := s.call.Daemon.Defaults(s.ctx)
	s.ok(err)
	return defaults
}

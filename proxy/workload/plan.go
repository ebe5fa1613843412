package workload

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/tls"
)

const (
	// insideFolder is where every container sees its socket's folder. A mount of the socket alone
	// would stay with the old file when the gateway restarts.
	insideFolder = "/.dockgate"
	insideSocket = insideFolder + "/" + socketName
)

// Plan is what becomes of the sockets in one request. Its methods are its part of each stage, in order.
type Plan struct {
	workloads *Workloads
	call      *authz.Call
	caller    *tls.Identity
	// taken holds the request's bind sources that never reach the daemon, each with the socket
	// that it names, or nil if it asks for a new one.
	taken map[string]*state

	id     string // of the socket to make, if any
	record record
	links  []string // the targets that become symlinks
}

// Plan finds the sockets that a request asks for, and changes nothing. Whoever may mount a
// replaced path itself gets what they asked for.
func (w *Workloads) Plan(ctx context.Context, call *authz.Call, caller *tls.Identity) (*Plan, error) {
	p := &Plan{workloads: w, call: call, caller: caller}
	body, creates := call.Body.(*engine.ContainerCreate)
	if !creates {
		return p, nil
	}
	p.taken = map[string]*state{}
	judged := map[string]bool{}
	for _, m := range mountsOf(&body.HostConfig) {
		source := path.Clean(m.Source)
		if m.Type != mount.TypeBind || judged[source] {
			continue
		}
		judged[source] = true
		switch known := w.find(source); {
		case known != nil:
			p.taken[source] = known.state.Load()
		case source == insideSocket:
			p.taken[source] = nil
		case slices.Contains(w.Replaces, source):
			question := authz.Attributes{User: call.User, Verb: authz.Use, Resource: "hostpaths", Subresource: "readonly", Name: source}
			if answer := host.Ask(ctx, call.Authorizer, question); answer.Err != nil && !answer.Allowed() {
				return nil, answer.Refusal()
			} else if !answer.Allowed() {
				p.taken[source] = nil
			}
		}
	}
	return p, nil
}

// asMount reads "SOURCE:TARGET[:MODE]", or a bare target.
func asMount(bind string) mount.Mount {
	parts := strings.Split(bind, ":")
	switch {
	case len(parts) == 1:
		return mount.Mount{Type: mount.TypeVolume, Target: bind}
	case path.IsAbs(bind):
		return mount.Mount{Type: mount.TypeBind, Source: parts[0], Target: parts[1]}
	}
	return mount.Mount{Type: mount.TypeVolume, Source: parts[0], Target: parts[1]}
}

func mountsOf(h *container.HostConfig) []mount.Mount {
	mounts := slices.Clone(h.Mounts)
	for _, bind := range h.Binds {
		mounts = append(mounts, asMount(bind))
	}
	return mounts
}

// Owner implements [host.Sockets].
func (p *Plan) Owner(source string, held bool) (other string, ok bool) {
	socket, ok := p.taken[source]
	if held {
		known := p.workloads.find(source)
		if known == nil {
			return "", false
		}
		socket, ok = known.state.Load(), true
	}
	if socket != nil && !socket.isOf(p.caller) {
		other = socket.User
	}
	return other, ok
}
